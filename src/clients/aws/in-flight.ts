// The SDK fixes a command's abort signal before any middleware runs, so ours cannot stop one attempt with it. Node
// announces each request that it makes, and the SDK's own headers say which attempt that is.
import { subscribe } from 'node:diagnostics_channel'
import type { ClientRequest } from 'node:http'

export interface InFlight {
  announce(headers: Record<string, string>): void
  onRequest(request: ClientRequest): void
}

type Lookup = (name: string) => unknown

const attempts = new Map<string, InFlight>()
const idOf = (header: Lookup) => `${header('amz-sdk-invocation-id')} ${header('amz-sdk-request')}`

export const findInFlight = (header: Lookup): InFlight | undefined => attempts.get(idOf(header))

/** Returns a function that forgets it. */
export function addInFlight(header: Lookup, attempt: InFlight): () => void {
  const id = idOf(header)
  attempts.set(id, attempt)
  return () => void attempts.delete(id)
}

function onRequest(message: unknown): void {
  const { request } = message as { request: ClientRequest }
  if (attempts.size > 0) findInFlight((name) => request.getHeader(name))?.onRequest(request)
}

let isWatching = false

export function watchRequests(): void {
  if (isWatching) return
  isWatching = true
  // Node 20 has only the second, which comes once the request has been written.
  subscribe('http.client.request.created', onRequest)
  subscribe('http.client.request.start', onRequest)
}
