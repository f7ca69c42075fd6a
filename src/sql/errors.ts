import { classifyError } from '../failures/classify-error.ts'
import { MAX_CAUSES } from '../failures/error-like.ts'

interface WrappedError {
  code?: unknown
  severity?: unknown
  originalCode?: unknown
  cause?: unknown
  meta?: { code?: unknown; driverAdapterError?: unknown }
}

export class TransactionEnded extends Error {
  constructor() {
    super('This transaction has ended. Finish all of its queries before you return or answer.')
  }
}

/** The SQLSTATE that the server answered with, under any library's wrapping. */
export function sqlState(thrown: unknown, depth = 0): string | undefined {
  if (!thrown || depth > MAX_CAUSES) return
  const error: WrappedError = Object(thrown)
  // Without a severity, a code is the socket's or the library's own. The other two places are Prisma's.
  const code = (error.severity && error.code) || error.originalCode || error.meta?.code
  return typeof code === 'string' ? code : sqlState(error.cause ?? error.meta?.driverAdapterError, depth + 1)
}

/** The transaction lost a race, or a deadlock, and may succeed if it starts again. */
export function isConflict(error: unknown): boolean {
  const code = sqlState(error)
  return classifyError(code ? { code } : error)?.kind === 'conflict'
}

// Lost connections, shutdowns, failing disks and crashes, all of which can follow a commit that is already durable.
const MAY_FOLLOW_COMMIT = /^(08|5[378]|XX|40003)/

/** The statement was turned down, by the server or by us, so it had no effect. */
export function wasRefused(error: unknown): boolean {
  const code = sqlState(error)
  return code ? !MAY_FOLLOW_COMMIT.test(code) : error instanceof TransactionEnded || isConflict(error)
}
