import { destination, type Logger, pino, stdTimeFunctions } from 'pino'
import type { Log } from '../../config/types.ts'
import type { Access } from '../handler.ts'

const TRACE_PARENT = /^[\da-f]{2}-([\da-f]{32})-/

/** JSON lines on standard output. Each is written whole and at once, so workers' lines do not mix and none is lost. */
export const openLog = ({ level }: Log): Logger =>
  pino(
    {
      level,
      base: { pid: process.pid },
      timestamp: stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
    },
    destination({ sync: true }),
  )

/** It has no query and no header but the host and the trace's id, since those carry credentials and idempotency keys. */
export function logAccess(log: Logger, { request, durationMs, ...access }: Access): void {
  const fields = {
    event: 'request',
    client: request.clientIp,
    method: request.method,
    // A host that was refused may hold a password.
    host: request.host.includes('@') ? undefined : request.host,
    path: request.rawPath.startsWith('/') ? request.rawPath.split('#', 1)[0] : undefined,
    ...access,
    durationMs: Math.round(durationMs * 100) / 100,
    traceId: TRACE_PARENT.exec(request.header('traceparent') ?? '')?.[1],
  }
  log.info(fields, 'request')
}
