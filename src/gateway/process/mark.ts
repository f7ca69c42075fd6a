export const WORKER_MARK = 'STORMLESS_WORKER'

/** Process managers start their programs as cluster workers too, so that alone does not tell. */
export const isWorker = () => process.env[WORKER_MARK] === '1' && process.connected
