import { join } from 'node:path'

/** Of each service's own calls, as of the gateway's routes and the example's orders service. */
export const OWN_DEADLINE_MS = 2000
export const POLICY = { deadlineMs: OWN_DEADLINE_MS, attempts: 3, backoff: { baseMs: 50 } }
export const LEDGER_PROTO = join(import.meta.dirname, 'ledger.proto')
