const late = (ms: number) => Object.assign(new Error(`The store did not answer in ${ms} ms`), { code: 'ETIMEDOUT' })

/** Stops waiting for a store after `ms`, of which `leftMs` remain. The operation itself goes on, and may still take effect. */
export function within<T>(ms: number, operation: Promise<T>, leftMs = ms): Promise<T> {
  return new Promise((resolve, reject) => {
    // After a stall of this process, timers run before sockets are read. An answer that is already here still counts.
    const timer = setTimeout(() => setImmediate(() => reject(late(ms))), Math.max(1, Math.round(leftMs)))
    operation.then(resolve, reject).then(() => clearTimeout(timer))
  })
}
