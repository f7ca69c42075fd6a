import { toBytes } from '../../config/path.ts'
import type { Condition, Route } from '../../config/types.ts'
import type { Inbound } from '../server/inbound.ts'
import { compileRealIp } from './real-ip.ts'
import { compileTemplate } from './variables.ts'

export type RequestTest = (request: Inbound) => boolean

/** Whether a request meets all of a route's `when`. */
export function compileConditions(route: Route): RequestTest | undefined {
  const tests = Object.entries(route.when ?? {}).map(([name, condition]): RequestTest => {
    const read = readerOf(name, route)
    const fits = compileFit(condition)
    return (request) => fits(read(request)) !== condition.not
  })
  return route.when && ((request) => tests.every((test) => test(request)))
}

function readerOf(name: string, { realIp }: Route): (request: Inbound) => string {
  // Decoded, as routes match it, so that no spelling of a path gets past a condition.
  if (name === 'path') return (request) => request.path
  // The request has no route yet, so it does not know of this one's `realIp`.
  if (name === 'clientIp' && realIp) return compileRealIp(realIp)
  return compileTemplate(`$(${name})`)
}

function compileFit({ is = [], regex, ignoreCase }: Condition): (value: string) => boolean {
  const values = new Set(is.map(toBytes))
  if (regex === undefined) return (value) => values.has(value)
  const pattern = new RegExp(toBytes(regex), ignoreCase ? 'i' : '')
  return (value) => pattern.test(value)
}
