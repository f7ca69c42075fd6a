import { type Logger, pino } from 'pino'
import type { Log } from '../../config/types.ts'
import type { Access } from '../server/handler.ts'
import { Output } from './output.ts'

const TRACE_PARENT = /^[\da-f]{2}-([\da-f]{32})-/

let output: Output | undefined
let stamp = { at: 0, field: '' }

/** As pino's `isoTime`, but a busy gateway writes many lines in one millisecond. */
function timestamp(): string {
  const at = Date.now()
  if (at !== stamp.at) stamp = { at, field: `,"time":"${new Date(at).toISOString()}"` }
  return stamp.field
}

/** JSON lines on standard output. */
export function openLog({ level }: Pick<Log, 'level'>): Logger {
  output ??= new Output((dropped) =>
    openLog({ level: 'warn' }).warn({ dropped }, `Dropped ${dropped} lines that standard output did not take`),
  )
  return pino(
    { level, base: { pid: process.pid }, timestamp, formatters: { level: (label) => ({ level: label }) } },
    output,
  )
}

/** By this process, since it started. */
export const droppedLogLines = () => output?.dropped ?? 0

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
