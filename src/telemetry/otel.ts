import { type MeterProvider, metrics, type TracerProvider, trace } from '@opentelemetry/api'
import { COUNT, checkOptions, isObject, type Rule } from '../base/check.ts'
import { recordMetrics } from './otel-metrics.ts'
import { recordSpans } from './otel-spans.ts'
import { subscribe } from './subscribe.ts'

export interface InstrumentOptions {
  /** Default: the global one. */
  tracerProvider?: TracerProvider
  /** Default: the global one. */
  meterProvider?: MeterProvider
  /**
   * `attempts` (default): a span for each call, and a child for each of its attempts. `calls`: attempts are events on
   * the call's span, for when another instrumentation already traces the requests. `none`: metrics only.
   */
  spans?: 'attempts' | 'calls' | 'none'
  /** How many policy names, and how many origins, metrics tell apart. Further ones count as `_OTHER`. Default 100. */
  maxNames?: number
}

const SCOPE = 'stormless'
const RULES = {
  tracerProvider: ['a TracerProvider', (value) => isObject(value) && 'getTracer' in value],
  meterProvider: ['a MeterProvider', (value) => isObject(value) && 'getMeter' in value],
  spans: ["'attempts', 'calls' or 'none'", (value) => value === 'attempts' || value === 'calls' || value === 'none'],
  maxNames: COUNT,
} satisfies Record<keyof InstrumentOptions, Rule>

/**
 * Reports every policy in the process to OpenTelemetry, until the returned function is called.
 *
 * @example
 * new NodeSDK().start()
 * instrument()
 */
export function instrument(options: InstrumentOptions = {}): () => void {
  checkOptions(options, RULES)
  const { tracerProvider = trace.getTracerProvider(), spans = 'attempts', maxNames = 100 } = options
  const tracer = tracerProvider.getTracer(SCOPE)
  let provider: MeterProvider | undefined
  let recorder: ReturnType<typeof recordMetrics> | undefined

  const unsubscribe = subscribe((event) => {
    // A tracer finds an SDK that starts later. A meter does not, so it is looked up again.
    const current = options.meterProvider ?? metrics.getMeterProvider()
    if (!recorder || current !== provider) {
      recorder?.stop()
      provider = current
      recorder = recordMetrics(current.getMeter(SCOPE), maxNames)
    }
    recorder.record(event)
    if (event.type === 'call' && spans !== 'none') recordSpans(tracer, event, spans === 'attempts')
  })
  return () => {
    unsubscribe()
    recorder?.stop()
  }
}
