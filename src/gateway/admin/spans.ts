import { type Attributes, propagation, ROOT_CONTEXT, type Span, SpanKind, trace } from '@opentelemetry/api'
import { NodeSDK } from '@opentelemetry/sdk-node'
import { httpStatusOf } from '../../failures/grpc-status.ts'
import { within } from '../../idempotency/within.ts'
import { attemptOutcome, endSpan, methodAttributes, serverAttributes, spanNameOf } from '../../telemetry/otel-spans.ts'
import { withoutHeaders } from '../header-list.ts'
import type { CallWatcher } from '../proxy/watcher.ts'
import type { Access } from '../server/handler.ts'
import type { Inbound } from '../server/inbound.ts'
import { safeHost, safePath } from './log.ts'

/** A collector that is down must not hold up a stop. */
const FLUSH_MS = 1500

/** The SDK puts a name given in code above one from the environment. */
const defaultName = ({ OTEL_SERVICE_NAME, OTEL_RESOURCE_ATTRIBUTES = '' }: NodeJS.ProcessEnv) =>
  OTEL_SERVICE_NAME || /(^|,)\s*service\.name\s*=/.test(OTEL_RESOURCE_ATTRIBUTES) ? undefined : 'stormless'

/** A span for each request, and under it one for each attempt. The SDK takes its settings from the environment. */
export class Spans {
  readonly #sdk = new NodeSDK({ serviceName: defaultName(process.env), metricReaders: [], logRecordProcessors: [] })
  readonly #tracer = trace.getTracer('stormless')
  readonly #open = new WeakMap<Inbound, Span>()

  constructor() {
    this.#sdk.start()
  }

  watch(request: Inbound): CallWatcher {
    const inside = trace.setSpan(callerOf(request), this.#spanOf(request, performance.now()))
    const attempts: { span: Span; sentAt: number }[] = []
    return {
      onAttempt: (server, headers) => {
        const sentAt = performance.now()
        // A server's name is its URL, and may go on with the address that it resolved to.
        const attributes = { ...methodAttributes(request.method), ...serverAttributes(server.split(' ')[0]) }
        const options = { kind: SpanKind.CLIENT, attributes, startTime: sentAt }
        const span = this.#tracer.startSpan(spanNameOf(request.method), options, inside)
        attempts.push({ span, sentAt })
        const own: Record<string, string> = {}
        // The caller's baggage is among the headers already, as the route left it.
        propagation.inject(trace.setSpan(ROOT_CONTEXT, span), own)
        return [...withoutHeaders(headers, (name) => Object.hasOwn(own, name)), ...Object.entries(own).flat()]
      },
      onEnd(report) {
        for (const [index, { span, sentAt }] of attempts.entries()) {
          // A very long history has its middle left out.
          const record = report.history.find(({ attempt }) => attempt === index + 1)
          const attributes = record ? attemptOutcome(report, record) : {}
          endSpan(span.setAttributes(attributes), 'error.type' in attributes, sentAt + (record?.durationMs ?? 0))
        }
      },
    }
  }

  /** Gives the trace's id. */
  end({ request, route, upstream, status, grpcStatus, attempts, reason, error, durationMs }: Access): string {
    const now = performance.now()
    const span = this.#spanOf(request, now - durationMs)
    const meant = grpcStatus ? httpStatusOf(grpcStatus) : status
    const failure = meant >= 500 ? (error ?? String(meant)) : meant < 400 ? error : undefined
    if (route !== undefined) span.updateName(`${spanNameOf(request.method)} ${route}`)
    span.setAttributes({
      'http.route': route,
      'http.response.status_code': status || undefined,
      'rpc.grpc.status_code': grpcStatus,
      'error.type': failure,
      'stormless.name': upstream,
      'stormless.attempts': attempts,
      'stormless.reason': reason,
    })
    endSpan(span, failure !== undefined, now)
    return span.spanContext().traceId
  }

  async close(): Promise<void> {
    await within(FLUSH_MS, this.#sdk.shutdown()).catch(() => {})
  }

  #spanOf(request: Inbound, startTime: number): Span {
    const known = this.#open.get(request)
    if (known) return known
    const attributes: Attributes = {
      ...methodAttributes(request.method),
      'url.scheme': request.scheme,
      'url.path': safePath(request),
      'server.address': safeHost(request) && request.hostname,
      'client.address': request.clientIp,
    }
    const options = { kind: SpanKind.SERVER, attributes, startTime }
    const span = this.#tracer.startSpan(spanNameOf(request.method), options, callerOf(request))
    this.#open.set(request, span)
    return span
  }
}

const callerOf = ({ message }: Inbound) => propagation.extract(ROOT_CONTEXT, message.headers)
