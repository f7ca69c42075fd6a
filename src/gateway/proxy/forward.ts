import { IDEMPOTENCY_KEY, REQUEST_NONCE } from '../../http/headers.ts'
import { addressedTo } from '../../http/nonce.ts'
import { findHeader } from '../header-list.ts'
import type { Endpoint } from '../upstream/endpoint.ts'
import { UpstreamRequest } from '../upstream/upstream-request.ts'
import type { Exchange } from './exchange.ts'
import { ProxyCall } from './proxy-call.ts'
import type { Recipient } from './recipient.ts'
import type { Transport } from './transport.ts'

/**
 * Sends a request to its route's upstream, under the route's policy, and gives the answer to `recipient`. The upstream's
 * guard sends a `nonce` back if it never starts on the request.
 */
export function forward(exchange: Exchange, recipient: Recipient = exchange.reply, nonce?: string): void {
  if (exchange.upload) exchange.upload.start(() => startCall(exchange, recipient, nonce))
  else startCall(exchange, recipient, nonce)
}

function startCall(exchange: Exchange, recipient: Recipient, nonce: string | undefined): void {
  const { request, plan, target: path, headers, upload, receivedAt } = exchange
  const { route, settings, upstream } = plan
  const { method, header, trusted, isGrpc } = request
  const watcher = plan.onCall?.({ request, upstream: route.upstream as string, upload })
  const transport: Transport = (attempt, sender) => {
    const endpoint = attempt.replica as Endpoint
    exchange.replica = endpoint.name
    let sent = watcher?.onAttempt(endpoint.name, headers) ?? headers
    if (nonce) sent = [...sent, REQUEST_NONCE, addressedTo(exchange.host || endpoint.host, nonce)]
    return new UpstreamRequest(sent === headers ? exchange : { ...exchange, headers: sent }, attempt, sender)
  }
  const key = route.idempotency === 'upstream' ? findHeader(headers, IDEMPOTENCY_KEY) : undefined
  const proxied = {
    route,
    settings,
    dependency: upstream.dependency,
    method,
    path,
    header,
    trusted,
    isGrpc,
    key,
    receivedAt,
    upload,
    affinity: upstream.affinityOf?.(request),
  }
  const proxyCall = new ProxyCall(proxied, transport, recipient, watcher?.onEnd)
  exchange.call = proxyCall.call
  proxyCall.start()
}
