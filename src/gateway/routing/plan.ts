import type { FixedResponse, Route } from '../../config/types.ts'
import type { Destination, Exchange } from '../proxy/exchange.ts'
import type { Inbound } from '../server/inbound.ts'
import type { Reply, ReplyRules } from '../server/reply.ts'
import { serveToken } from './acme.ts'
import { compileAdmission, type RateKeeping } from './admission.ts'
import { compileConditions, type RequestTest } from './conditions.ts'
import { compileRealIp } from './real-ip.ts'
import { compileRequestHeaders, type RequestHeaders } from './request-headers.ts'
import { compileResponseHeaders } from './response-headers.ts'
import { compileTarget, type Target } from './target.ts'
import { compileTemplate } from './variables.ts'

interface BasePlan extends ReplyRules {
  readonly accepts: RequestTest | undefined
  readonly realIp: ((request: Inbound) => string) | undefined
}

export interface ProxyPlan extends BasePlan, Destination {
  readonly target: Target
  readonly requestHeaders: RequestHeaders
  /** `forward`, or something that stands before it. */
  readonly proxy: (exchange: Exchange) => void
}

export interface FixedPlan extends BasePlan {
  readonly respond: (request: Inbound, reply: Reply) => void
}

/** A route, with all the work done that does not depend on a request. */
export type Plan = ProxyPlan | FixedPlan

const basePlan = (route: Route): BasePlan => ({
  route,
  accepts: compileConditions(route),
  realIp: route.realIp && compileRealIp(route.realIp),
  responseHeaders: compileResponseHeaders(route),
})

export function planProxy(
  route: Route,
  parts: Pick<ProxyPlan, 'upstream' | 'settings' | 'onCall' | 'proxy'>,
): ProxyPlan {
  return {
    ...basePlan(route),
    target: compileTarget(route),
    requestHeaders: compileRequestHeaders(route),
    ...parts,
  }
}

/** For a route that has no upstream. */
export const planResponse = (route: Route): FixedPlan => ({ ...basePlan(route), respond: ownAnswer(route) })

/** Puts the route's rate limits and access rules before what it does. A route with none is left as it is. */
export function withAdmission(plan: Plan, rates: RateKeeping): Plan {
  const admit = compileAdmission(plan.route, rates)
  if (!admit) return plan
  return 'proxy' in plan
    ? { ...plan, proxy: (exchange) => admit(exchange.request, exchange.reply, () => plan.proxy(exchange)) }
    : { ...plan, respond: (request, reply) => admit(request, reply, () => plan.respond(request, reply)) }
}

function ownAnswer({ respond, acmeDirectory }: Route): FixedPlan['respond'] {
  if (acmeDirectory) return (request, reply) => void serveToken(acmeDirectory, request, reply)
  return typeof respond === 'object' ? compileResponse(respond) : (_, reply) => reply.drop()
}

function compileResponse({ status, body, type, location = '' }: FixedResponse): FixedPlan['respond'] {
  const renderBody = compileTemplate(body ?? '')
  const renderLocation = compileTemplate(location)
  return (request, reply) => {
    const to = renderLocation(request)
    const headers = to ? ['location', to] : []
    if (body === undefined && status >= 400) return reply.fail({ status, error: 'proxy_internal_response', headers })
    if (body !== undefined) headers.push('content-type', type)
    reply.send(status, headers, Buffer.from(renderBody(request), 'latin1'))
  }
}
