import type { IncomingMessage, ServerResponse } from 'node:http'

/**
 * Express swaps the prototype of each request and response, after which V8 copies the object's whole layout for every
 * property added, at over 2 µs each. Deleting a property and putting it back turns the object into a hash table.
 * Requests that are not Express's are left alone.
 */
export function makeCheapToExtend(req: IncomingMessage, res: ServerResponse): void {
  if (!('app' in req)) return
  putBack(req, 'url')
  putBack(res, 'sendDate')
}

function putBack<T extends object>(object: T, ownProperty: keyof T): void {
  const value = object[ownProperty]
  delete object[ownProperty]
  object[ownProperty] = value
}
