import { destination, type Logger, pino } from 'pino'
import type { Log } from '../../config/types.ts'
import type { Access } from '../server/handler.ts'

const TRACE_PARENT = /^[\da-f]{2}-([\da-f]{32})-/
/** Linux keeps a write to a pipe whole up to this size, so workers' lines do not mix. */
const ATOMIC_BYTES = 4096

/** Standard output. The lines of one turn of the event loop share a write, since one each is a large part of their cost. */
class Output {
  readonly #stdout = destination({ sync: true })
  #lines = ''
  #bytes = 0
  #exiting = false

  constructor() {
    process.on('exit', () => {
      this.#exiting = true
      this.#flush()
    })
  }

  write(line: string): void {
    const bytes = Buffer.byteLength(line)
    if (this.#bytes === 0) setImmediate(this.#flush)
    else if (this.#bytes + bytes > ATOMIC_BYTES) this.#flush()
    this.#lines += line
    this.#bytes += bytes
    // Later exit listeners log too, and no turn follows them.
    if (this.#exiting) this.#flush()
  }

  readonly #flush = (): void => {
    if (this.#bytes > 0) this.#stdout.write(this.#lines)
    this.#lines = ''
    this.#bytes = 0
  }
}

let output: Output | undefined
let stamp = { at: 0, field: '' }

/** As pino's `isoTime`, but a busy gateway writes many lines in one millisecond. */
function timestamp(): string {
  const at = Date.now()
  if (at !== stamp.at) stamp = { at, field: `,"time":"${new Date(at).toISOString()}"` }
  return stamp.field
}

/** JSON lines on standard output. */
export function openLog({ level }: Log): Logger {
  output ??= new Output()
  return pino(
    { level, base: { pid: process.pid }, timestamp, formatters: { level: (label) => ({ level: label }) } },
    output,
  )
}

/** It has no query and no header but the host and the trace's id, since those carry credentials and idempotency keys. */
export function logAccess(log: Logger, access: Access): void {
  const { request, route, upstream, replica, status, bytes, complete, attempts, reason, error, durationMs } = access
  const fields = {
    event: 'request',
    client: request.clientIp,
    method: request.method,
    // A host that was refused may hold a password.
    host: request.host.includes('@') ? undefined : request.host,
    path: request.rawPath.startsWith('/') ? request.rawPath.split('#', 1)[0] : undefined,
    route,
    upstream,
    replica,
    status,
    bytes,
    complete,
    attempts,
    reason,
    error,
    durationMs: Math.round(durationMs * 100) / 100,
    traceId: TRACE_PARENT.exec(request.header('traceparent') ?? '')?.[1],
  }
  log.info(fields, 'request')
}
