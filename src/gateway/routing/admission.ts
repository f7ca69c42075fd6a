import { hash } from 'node:crypto'
import type { Clock } from '../../base/clock.ts'
import type { AccessRule, Route, RouteRateLimit } from '../../config/types.ts'
import { readTimeoutMs } from '../../http/incoming.ts'
import { DENIED, tooFrequent } from '../problem.ts'
import type { Inbound } from '../server/inbound.ts'
import type { Reply } from '../server/reply.ts'
import { IpRanges, parseIp, unmapped } from './ip.ts'
import type { CountRequest, RateClaim } from './rate-counter.ts'
import { compileTemplate } from './variables.ts'

/** Calls `serve` if and when the request may go on, and otherwise answers it. */
export type Admit = (request: Inbound, reply: Reply, serve: () => void) => void

/** What all of a gateway's rate limits share. */
export interface RateKeeping {
  readonly count: CountRequest
  readonly clock: Clock
}

/** A route's `rateLimit` and then its `access`, in nginx's order. Nothing, if it has neither. */
export function compileAdmission(route: Route, rates: RateKeeping): Admit | undefined {
  const limit = route.rateLimit && compileRateLimits(route.name, route.rateLimit, rates)
  const check = route.access && compileAccess(route.access)
  if (!limit || !check) return limit ?? check
  return (request, reply, serve) => limit(request, reply, () => check(request, reply, serve))
}

function compileAccess(rules: AccessRule[]): Admit {
  const ranges = new IpRanges(rules.map(({ allow, deny }) => (allow ?? deny) as string))
  return (request, reply, serve) => {
    // A connection that has already closed has no address.
    const ip = parseIp(request.clientIp)
    if (!ip || rules[ranges.placeOf(ranges.hasIpv4 ? unmapped(ip) : ip)]?.deny) reply.fail(DENIED)
    else serve()
  }
}

function compileRateLimits(route: string, limits: RouteRateLimit[], { count, clock }: RateKeeping): Admit {
  const compiled = limits.map((limit) => ({ claimOf: compileClaim(route, limit), status: limit.status }))
  return (request, reply, serve) => {
    const claims: RateClaim[] = []
    const statuses: number[] = []
    for (const { claimOf, status } of compiled) {
      const claim = claimOf(request)
      if (claim && claims.push(claim)) statuses.push(status)
    }
    if (claims.length === 0) return serve()
    count(claims, readTimeoutMs(request.header), ({ waitMs, refusedBy }) => {
      if (reply.isOver) return
      if (refusedBy !== undefined) return reply.fail(tooFrequent(statuses[refusedBy] as number, waitMs))
      if (waitMs === 0) return serve()
      const cancel = clock.setTimer(() => reply.isOver || serve(), waitMs)
      reply.source = { cancel, resume() {} }
    })
  }
}

function compileClaim(route: string, limit: RouteRateLimit): (request: Inbound) => RateClaim | undefined {
  const { perSecond, burst = Math.ceil(perSecond), delayAfter = burst, maxKeys } = limit
  const group = `${perSecond} ${limit.group ?? route}`
  const intervalMs = 1000 / perSecond
  const keyOf = compileTemplate(limit.key)
  return (request) => {
    const text = keyOf(request)
    if (!text) return undefined
    // A digest has one size, whatever a client sends.
    const key = hash('sha256', `${limit.key}\n${text}`, 'binary')
    return { group, key, maxKeys, intervalMs, burstMs: burst * intervalMs, freeMs: delayAfter * intervalMs }
  }
}
