// How a guard proves to the gateway that it never started a request. `Overloaded` proves nothing, since a handler may
// pass it on from further down after a write of its own.
import type { HeaderReader } from '../failures/retry-after.ts'
import { REQUEST_NONCE } from './headers.ts'

/** Names the host too, so that it is void where a service copies its request's headers into a call to another. */
export const addressedTo = (host: string, nonce: string): string => `${nonce} ${host}`

/** The nonce of a request, if it was meant for this service. */
export function readNonce(header: HeaderReader): string | undefined {
  const [nonce, host] = header(REQUEST_NONCE)?.split(' ') ?? []
  return host && host === header('host') ? nonce : undefined
}
