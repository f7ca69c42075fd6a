import { isObject } from '../base/check.ts'

// Of node:http's request, Fastify's request, Hono's context and the standard Request.
const REQUEST_FIELDS = ['rawHeaders', 'raw', 'req', 'bodyUsed']

/** A factory that is mounted without being called gets a request for its options. */
export function checkCalled(factory: string, options: unknown): void {
  if (typeof options === 'function') {
    throw new TypeError(`\`${factory}\` takes options, not a handler. To wrap one, write ${factory}(options)(handler)`)
  }
  if (isObject(options) && REQUEST_FIELDS.some((field) => field in options)) {
    throw new TypeError(`\`${factory}\` was given a request. Call it first, and mount what ${factory}() returns`)
  }
}
