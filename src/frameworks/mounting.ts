import { isObject } from '../base/check.ts'

// Of node:http's request, Fastify's request and Hono's context.
const REQUEST_FIELDS = ['rawHeaders', 'raw', 'req']

/** A factory that is mounted without being called gets a request for its options. */
export function checkCalled(factory: string, options: unknown): void {
  if (isObject(options) && REQUEST_FIELDS.some((field) => field in options)) {
    throw new TypeError(`\`${factory}\` was given a request. Call it first, and mount what ${factory}() returns`)
  }
}
