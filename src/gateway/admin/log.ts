import type { Log } from '../../config/types.ts'
import type { Logger } from '../../telemetry/log.ts'
import type { Access } from '../server/handler.ts'
import type { Inbound } from '../server/inbound.ts'
import { Output } from './output.ts'

const TRACE_PARENT = /^[\da-f]{2}-([\da-f]{32})-/
const MAX_ID_LENGTH = 128
const LEVELS: Log['level'][] = ['debug', 'info', 'warn', 'error', 'silent']

let output: Output | undefined
let stamp = { at: 0, time: '' }

/** A busy gateway writes many lines in one millisecond. */
function timeNow(): string {
  const at = Date.now()
  if (at !== stamp.at) stamp = { at, time: new Date(at).toISOString() }
  return stamp.time
}

/** JSON lines on standard output, in pino's form. Loading pino itself would cost each process 40 ms and several MB. */
export class GatewayLog implements Logger {
  level: Log['level']
  readonly #output: Output

  constructor(level: Log['level']) {
    this.level = level
    output ??= new Output((dropped) =>
      new GatewayLog('warn').warn({ dropped }, `Dropped ${dropped} lines that standard output did not take`),
    )
    this.#output = output
  }

  writes(level: Log['level']): boolean {
    return LEVELS.indexOf(level) >= LEVELS.indexOf(this.level)
  }

  info(fields: object, message: string): void {
    this.#write('info', fields, message)
  }

  warn(fields: object, message: string): void {
    this.#write('warn', fields, message)
  }

  error(fields: object, message: string): void {
    this.#write('error', fields, message)
  }

  #write(level: Log['level'], fields: object, message: string): void {
    if (!this.writes(level)) return
    this.#output.write(`${JSON.stringify({ level, time: timeNow(), pid: process.pid, ...fields, msg: message })}\n`)
  }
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
    grpcStatus: access.grpcStatus,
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
