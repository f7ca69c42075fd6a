import { RetryError } from '../failures/retry-error.ts'

/** Reports an error that no framework will catch, and gives the status to answer with. */
export function statusOfUncaught(error: unknown): number {
  // A give-up has had its event. Anything else would vanish.
  if (error instanceof RetryError) return error.statusCode
  console.error(error)
  return 500
}
