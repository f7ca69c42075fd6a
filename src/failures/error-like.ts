import type { Failure } from '../scope/failure.ts'

/** The fields that common clients put on their errors. */
export interface ErrorLike {
  name?: unknown
  type?: unknown
  message?: unknown
  code?: unknown
  codeName?: unknown
  syscall?: unknown
  cause?: unknown
  parent?: unknown
  detail?: unknown
  details?: unknown
  metadata?: { get(name: string): unknown[] }
  meta?: { driverAdapterError?: { cause?: { originalCode?: unknown; originalMessage?: unknown } } }
  errors?: unknown
  errorLabels?: unknown
  status?: unknown
  statusCode?: unknown
  headers?: Record<string, unknown>
  response?: ErrorLike
  $response?: ErrorLike
  $retryable?: { throttling?: boolean }
  $metadata?: { attempts?: number; clockSkewCorrected?: boolean; credentialsInvalidated?: boolean }
}

/** Patterns for an error's `summary`, each with what it means. The first that matches counts. */
export type ErrorTable = readonly (readonly [RegExp, Failure])[]

/** One line, such as `ECONNRESET: socket hang up`: the error's code, or else its name or class, and its message. */
function summary({ code, codeName, name, message, constructor: type }: ErrorLike & object): string {
  const label = typeof code === 'string' ? code : (codeName ?? (name === 'Error' ? type?.name : name))
  return `${label}: ${message}`
}

export function lookUp(table: ErrorTable, error: ErrorLike): Failure | undefined {
  const line = summary(error)
  return table.find(([pattern]) => pattern.test(line))?.[1]
}

/** The error that this one wraps. Stripe, Sequelize and Prisma each keep it in a place of their own. */
export function causeOf(error: ErrorLike): unknown {
  if (error.type === 'StripeConnectionError') return error.detail
  const driver = error.meta?.driverAdapterError?.cause
  if (driver?.originalCode) return { code: driver.originalCode, message: driver.originalMessage }
  return error.cause ?? error.parent
}

/** Errors can wrap each other in a circle. */
export const MAX_CAUSES = 8

/** What was thrown, and then each error that it wraps. */
export function causesOf(thrown: unknown): ErrorLike[] {
  const errors: ErrorLike[] = []
  for (let error = thrown; error && typeof error === 'object' && errors.length <= MAX_CAUSES; error = causeOf(error)) {
    errors.push(error)
  }
  return errors
}
