import { type Logger, pino } from 'pino'
import type { Log } from '../../config/types.ts'
import type { Access } from '../server/handler.ts'
import type { Inbound } from '../server/inbound.ts'
import { Output } from './output.ts'

const TRACE_PARENT = /^[\da-f]{2}-([\da-f]{32})-/
const MAX_ID_LENGTH = 128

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

/** A host that was refused may hold a password. */
export const safeHost = ({ host }: Inbound) => (host.includes('@') ? undefined : host)
export const safePath = ({ rawPath }: Inbound) => (rawPath.startsWith('/') ? rawPath.split('#', 1)[0] : undefined)

/** It has no query and no header but the host and ids, since those carry credentials and idempotency keys. */
export function logAccess(log: Logger, access: Access, traceId: string | undefined): void {
  const { request, route, upstream, replica, status, bytes, complete, attempts, reason, error, durationMs } = access
  const fields = {
    event: 'request',
    client: request.clientIp,
    method: request.method,
    host: safeHost(request),
    path: safePath(request),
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
    requestId: request.id,
    callerRequestId: request.header('x-request-id')?.slice(0, MAX_ID_LENGTH),
    traceId: traceId ?? TRACE_PARENT.exec(request.header('traceparent') ?? '')?.[1],
  }
  log.info(fields, 'request')
}
