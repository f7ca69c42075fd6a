import type { Clock } from '../../base/clock.ts'
import type { Reason } from '../../scope/failure.ts'
import { BAD_HOST, BAD_PATH, NO_ROUTE } from '../problem.ts'
import type { Exchange } from '../proxy/exchange.ts'
import type { Plan, ProxyPlan } from '../routing/plan.ts'
import type { Router } from '../routing/router.ts'
import { type ClientRequest, Inbound } from './inbound.ts'
import type { TrustedProxies } from './proxies.ts'
import { type ClientResponse, Reply } from './reply.ts'
import { type ReplayRoom, Upload } from './upload.ts'

/** A request that is over. */
export interface Access {
  readonly request: Inbound
  /** Absent if no route matched. */
  readonly route: string | undefined
  readonly upstream: string | undefined
  /** The server that was asked last. */
  readonly replica: string | undefined
  /** 0 if the connection closed before a response began. */
  readonly status: number
  /** The code that a gRPC call ended with. */
  readonly grpcStatus?: number
  /** Of the response's body. */
  readonly bytes: number
  /** False if the response was broken off, or the client left. */
  readonly complete: boolean
  readonly attempts: number
  /** Why the gateway stopped trying. */
  readonly reason: Reason | undefined
  /** The `Proxy-Status` error, if the gateway answered with one or broke the response off. */
  readonly error: string | undefined
  readonly durationMs: number
}

/** What a listener's requests are handled with. A reload replaces it. */
export interface Site {
  readonly router: Router<Plan>
  readonly proxies: TrustedProxies
  readonly room: ReplayRoom
  readonly clock: Clock
  readonly onAccess: ((access: Access) => void) | undefined
}

/** The listener that a request came in on. */
export interface Entrance {
  readonly site: Site
  readonly scheme: 'http' | 'https'
  readonly port: number
  readonly draining: boolean
}

/** Closing on a client that is still sending can destroy the response before it is read, so the rest is read first. */
export const LINGER_MS = 5000

export function handle(entrance: Entrance, message: ClientRequest, response: ClientResponse, upgrade = false): void {
  const { site } = entrance
  const receivedAt = site.clock.now()
  const request = new Inbound(message, entrance.scheme, entrance.port, site.proxies)
  const plan = request.fault ? undefined : site.router.find(request)
  request.realIp = plan?.realIp?.(request)
  const reply = new Reply(request, response, plan, entrance)
  const upload = plan && request.bodyLength !== 0 ? new Upload(request, reply, plan.route, site.room) : undefined
  let exchange: Exchange | undefined
  const stream = 'stream' in message ? message.stream : undefined
  const stopReading = () => {
    upload?.close()
    if (!message.complete && !stream?.readableEnded) discardBody(message)
  }

  // An HTTP/2 stream stays open after an early response, for as long as the client has more to send.
  if (upload)
    stream?.on('finish', () => reply.isOver && stopReading())
    // HTTP/2's response to a HEAD would not tell that the client has left.
  ;(stream ?? response).on('close', () => {
    reply.onClose()
    stopReading()
    site.onAccess?.({
      request,
      route: plan?.route.name,
      upstream: plan?.route.upstream,
      replica: exchange?.replica,
      status: reply.status,
      grpcStatus: reply.grpcStatus,
      bytes: reply.bytes,
      complete: reply.complete,
      attempts: exchange?.call?.attempts ?? 0,
      reason: exchange?.call?.reason,
      error: reply.problem?.error,
      durationMs: site.clock.now() - receivedAt,
    })
  })

  if (!plan) reply.fail(request.fault ?? NO_ROUTE)
  else if ('proxy' in plan) {
    exchange = prepare(request, reply, plan, upload, receivedAt, upgrade)
    if (exchange) plan.proxy(exchange)
  } else if (upload?.mayBeTooLarge) upload.skip(() => plan.respond(request, reply))
  else plan.respond(request, reply)
}

function prepare(
  request: Inbound,
  reply: Reply,
  plan: ProxyPlan,
  upload: Upload | undefined,
  receivedAt: number,
  upgrade: boolean,
): Exchange | undefined {
  const target = plan.target(request)
  if (target === undefined) return void reply.fail(BAD_PATH)
  const sent = plan.requestHeaders(request)
  if (!sent) return void reply.fail(BAD_HOST)
  return {
    request,
    reply,
    plan,
    receivedAt,
    target,
    host: sent.host,
    headers: sent.headers,
    upload,
    websocket: upgrade && plan.route.websocket,
    call: undefined,
    replica: undefined,
  }
}

function discardBody(message: ClientRequest): void {
  if (message.destroyed) return
  const close = () => ('stream' in message ? message.stream.close() : message.socket.destroy())
  const timer = setTimeout(close, LINGER_MS).unref()
  message.once('end', () => clearTimeout(timer)).resume()
}
