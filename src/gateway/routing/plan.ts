import type { FixedResponse, Route } from '../../config/types.ts'
import type { Settings } from '../../engine/options.ts'
import type { Exchange } from '../proxy/exchange.ts'
import type { Inbound } from '../server/inbound.ts'
import type { Reply } from '../server/reply.ts'
import type { Upstream } from '../upstream/upstream.ts'
import { compileRequestHeaders, type RequestHeaders } from './request-headers.ts'
import { compileResponseHeaders, type ResponseHeaders } from './response-headers.ts'
import { compileTarget, type Target } from './target.ts'
import { compileTemplate } from './variables.ts'

interface BasePlan {
  readonly route: Route
  readonly responseHeaders: ResponseHeaders
}

export interface ProxyPlan extends BasePlan {
  readonly upstream: Upstream
  readonly settings: Settings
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

export function planProxy(route: Route, parts: Pick<ProxyPlan, 'upstream' | 'settings' | 'proxy'>): ProxyPlan {
  return {
    route,
    responseHeaders: compileResponseHeaders(route),
    target: compileTarget(route),
    requestHeaders: compileRequestHeaders(route),
    ...parts,
  }
}

export function planResponse(route: Route, response: FixedResponse | 'close'): FixedPlan {
  const respond: FixedPlan['respond'] = response === 'close' ? (_, reply) => reply.drop() : compileResponse(response)
  return { route, responseHeaders: compileResponseHeaders(route), respond }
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
