import { type Attributes, context, type Span, SpanKind, SpanStatusCode, type Tracer, trace } from '@opentelemetry/api'
import type { AttemptRecord, CallReport } from '../engine/events.ts'
import { resultOf } from './counts.ts'
import { causeOf, OTHER } from './labels.ts'

const KNOWN_METHOD = /^(CONNECT|DELETE|GET|HEAD|OPTIONS|PATCH|POST|PUT|QUERY|TRACE)$/

/** Makes the spans of a call that has just ended, under the span that its caller is in. */
export function recordSpans(tracer: Tracer, call: CallReport, spanEachAttempt: boolean): void {
  const endedAt = Date.now()
  const startedAt = endedAt - call.durationMs
  const result = resultOf(call)
  const last = call.history.at(-1)
  const failed = result === 'gave-up' || result === 'error'
  const span = tracer.startSpan(call.name === call.origin ? 'stormless fetch' : `stormless ${call.name}`, {
    startTime: startedAt,
    attributes: {
      'stormless.name': call.name,
      'stormless.result': result,
      'stormless.reason': call.reason,
      'stormless.outcome': call.outcome,
      'stormless.attempts': call.attempts,
      'error.type': failed ? (call.reason ?? (last && causeOf(last)) ?? OTHER) : undefined,
    },
  })
  if (span.isRecording()) {
    const inside = trace.setSpan(context.active(), span)
    const request = requestAttributes(call)
    for (const attempt of call.history) {
      const startTime = startedAt + attempt.startMs
      // Being cancelled is no error of the attempt's.
      const cause = result === 'cancelled' && !attempt.failure ? undefined : causeOf(attempt)
      const attributes = {
        'stormless.attempt': attempt.attempt,
        ...(attempt.replica && { 'stormless.replica': attempt.replica }),
        ...(cause && { 'error.type': cause }),
        ...(request && { ...request, ...responseAttributes(attempt) }),
      }
      if (!spanEachAttempt) {
        span.addEvent('stormless.attempt', attributes, startTime)
        continue
      }
      const method = request?.['http.request.method']
      const name = method === OTHER ? 'HTTP' : String(method ?? 'attempt')
      const kind = request ? SpanKind.CLIENT : SpanKind.INTERNAL
      end(tracer.startSpan(name, { kind, startTime, attributes }, inside), !!cause, startTime + attempt.durationMs)
    }
  }
  end(span, failed, endedAt)
}

function end(span: Span, failed: boolean, at: number): void {
  if (failed) span.setStatus({ code: SpanStatusCode.ERROR })
  span.end(at)
}

/** There is no `url.full`: events hold no path or query, since those may be secret. */
function requestAttributes({ method, origin }: CallReport): Attributes | undefined {
  if (!method) return undefined
  const known = KNOWN_METHOD.test(method)
  const url = origin?.startsWith('http') ? new URL(origin) : undefined
  return {
    'http.request.method': known ? method : OTHER,
    ...(!known && { 'http.request.method_original': method }),
    ...(url && {
      'server.address': url.hostname.replace(/^\[|\]$/g, ''),
      'server.port': Number(url.port || (url.protocol === 'https:' ? 443 : 80)),
      'url.scheme': url.protocol.slice(0, -1),
    }),
  }
}

const responseAttributes = ({ attempt, status }: AttemptRecord): Attributes => ({
  ...(attempt > 1 && { 'http.request.resend_count': attempt - 1 }),
  ...(status !== undefined && { 'http.response.status_code': status }),
})
