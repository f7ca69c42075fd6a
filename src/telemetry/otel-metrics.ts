import type { Meter, ObservableCallback } from '@opentelemetry/api'
import type { PolicyEvent } from '../engine/events.ts'
import { DURATION_BOUNDS_MS, isUnknownWrite, resultOf } from './counts.ts'
import { firstFewNames, OTHER } from './labels.ts'

/** The metrics of all policies. A state is known from its first change on. */
export function recordMetrics(meter: Meter, maxNames: number) {
  const bounded = firstFewNames(maxNames)
  const counter = (name: string, unit: string, description: string) => meter.createCounter(name, { unit, description })
  const calls = counter('stormless.calls', '{call}', 'Calls that have ended')
  const attempts = counter('stormless.attempts', '{attempt}', 'Attempts made by calls that have ended')
  const retries = counter('stormless.retries', '{attempt}', "Attempts after a call's first")
  const unknownWrites = counter('stormless.unknown_writes', '{call}', 'Writes left in doubt by their call')
  const duration = meter.createHistogram('stormless.call.duration', {
    unit: 's',
    description: 'Duration of calls, with all their attempts and waits',
    advice: { explicitBucketBoundaries: DURATION_BOUNDS_MS.map((ms) => ms / 1000) },
  })
  const states = {
    breaker: stateGauge(meter, 'stormless.breaker.open', '1 while the breaker is open'),
    budget: stateGauge(meter, 'stormless.budget.empty', '1 while the retry budget refuses retries'),
  }

  function record(event: PolicyEvent): void {
    const name = bounded(event.name)
    if (event.type !== 'call') {
      // One state cannot stand for many dependencies, nor a replica's for its dependency.
      if (name === OTHER || (event.type === 'breaker' && event.replica)) return
      states[event.type].values.set(name, event.state === 'open' || event.state === 'empty' ? 1 : 0)
      return
    }
    const policy = { 'stormless.name': name }
    const ending = { 'stormless.name': name, 'stormless.result': resultOf(event) }
    calls.add(1, event.reason ? { ...ending, 'stormless.reason': event.reason } : ending)
    duration.record(event.durationMs / 1000, ending)
    attempts.add(event.attempts, policy)
    if (event.attempts > 1) retries.add(event.attempts - 1, policy)
    if (isUnknownWrite(event)) unknownWrites.add(1, policy)
  }

  function stop(): void {
    states.breaker.stop()
    states.budget.stop()
  }

  return { record, stop }
}

function stateGauge(meter: Meter, name: string, description: string) {
  const values = new Map<string, number>()
  const gauge = meter.createObservableGauge(name, { description })
  const observe: ObservableCallback = (result) => {
    for (const [policy, value] of values) result.observe(value, { 'stormless.name': policy })
  }
  gauge.addCallback(observe)
  return { values, stop: () => gauge.removeCallback(observe) }
}
