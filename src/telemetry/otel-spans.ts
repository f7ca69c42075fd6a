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
    const { method, origin } = call
    const request = method && { ...methodAttributes(method), ...serverAttributes(origin) }
    for (const attempt of call.history) {
      const startTime = startedAt + attempt.startMs
      const attributes = { ...request, ...attemptOutcome(call, attempt) }
      if (!spanEachAttempt) {
        span.addEvent('stormless.attempt', attributes, startTime)
        continue
      }
      const kind = method ? SpanKind.CLIENT : SpanKind.INTERNAL
      const child = tracer.startSpan(method ? spanNameOf(method) : 'attempt', { kind, startTime, attributes }, inside)
      endSpan(child, 'error.type' in attributes, startTime + attempt.durationMs)
    }
  }
  endSpan(span, failed, endedAt)
}

export function endSpan(span: Span, failed: boolean, at: number): void {
  if (failed) span.setStatus({ code: SpanStatusCode.ERROR })
  span.end(at)
}

export const spanNameOf = (method: string) => (KNOWN_METHOD.test(method) ? method : 'HTTP')

export const methodAttributes = (method: string): Attributes =>
  KNOWN_METHOD.test(method)
    ? { 'http.request.method': method }
    : { 'http.request.method': OTHER, 'http.request.method_original': method }

/** There is no `url.full`, since a path or a query may be secret. */
export function serverAttributes(origin: string | undefined): Attributes {
  if (!origin?.startsWith('http')) return {}
  const url = new URL(origin)
  return {
    'server.address': url.hostname.replace(/^\[|\]$/g, ''),
    'server.port': Number(url.port || (url.protocol === 'https:' ? 443 : 80)),
    'url.scheme': url.protocol.slice(0, -1),
  }
}

export function attemptOutcome({ result, method }: CallReport, record: AttemptRecord): Attributes {
  const { attempt, replica, failure, status } = record
  // Being cancelled is no error of the attempt's.
  const cause = result === 'cancelled' && !failure ? undefined : causeOf(record)
  return {
    'stormless.attempt': attempt,
    ...(replica && { 'stormless.replica': replica }),
    ...(cause && { 'error.type': cause }),
    ...(method && attempt > 1 && { 'http.request.resend_count': attempt - 1 }),
    ...(method && status !== undefined && { 'http.response.status_code': status }),
  }
}
