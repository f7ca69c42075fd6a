import fc from 'fast-check'
import { expect, it } from 'vitest'
import { parseScenario } from './scenario.ts'
import { STYLES } from './schema.ts'
import { simulate } from './simulate.ts'

const between = (min, max) => fc.integer({ min, max })
const some = (model, requiredKeys = []) => fc.record(model, { requiredKeys })

const policy = some(
  {
    deadlineMs: between(1, 2000),
    attempts: between(1, 4),
    attemptTimeoutMs: between(1, 500),
    backoff: some({ baseMs: between(0, 300) }),
    breaker: fc.oneof(fc.boolean(), some({ failures: between(1, 5), holdMs: between(0, 500) })),
    concurrency: between(1, 5),
    layer: fc.constantFrom('nearest', 'here', 'every'),
  },
  ['deadlineMs'],
)
const edge = { policy, method: fc.constantFrom('GET', 'PUT', 'POST'), keyed: fc.boolean() }
const service = { replicas: between(1, 3), workers: between(1, 5), latencyMs: between(0, 100) }
const guard = fc.oneof(fc.boolean(), some({ concurrency: between(1, 5), deadlineMs: between(2, 1000) }))
const fault = fc.record({
  kind: fc.constantFrom('error', 'drop', 'hang', 'restart'),
  service: fc.constantFrom('api', 'db'),
  atMs: between(0, 1999),
  forMs: between(1, 2000),
})

const scenarios = fc.record({
  seed: fc.nat(),
  durationMs: fc.constant(2000),
  clients: fc.record({ ...edge, rate: between(10, 100), count: between(1, 3) }),
  services: fc.record({
    api: fc.record({ ...service, guard, calls: fc.record({ ...edge, service: fc.constant('db') }) }),
    db: fc.record({ ...service, guard }),
  }),
  faults: fc.array(fault, { maxLength: 4 }),
  strategies: some({
    like: fc.constantFrom(...STYLES, 'stormless', 'stormless'),
    gateway: fc.record({ policy, service: fc.constantFrom('api', 'db') }),
  }),
})

it('ends every call once and by its deadline, in any scenario', () => {
  const property = fc.property(scenarios, (input) => {
    const durations = []
    const onCall = ({ startedAt, endedAt }) => durations.push(endedAt - startedAt)
    const [{ figures }] = simulate(parseScenario(input), { onCall }).runs
    expect(durations).toHaveLength(figures.calls)
    expect(Math.max(...durations)).toBeLessThan(input.clients.policy.deadlineMs + 1e-6)
  })
  fc.assert(property, { seed: 1, numRuns: 300 })
})

it('never delivers a keyless POST twice, in any scenario', () => {
  const property = fc.property(scenarios, (input) => {
    const post = { method: 'POST', keyed: false }
    const { api, db } = input.services
    let system
    const scenario = parseScenario({
      ...input,
      clients: { ...input.clients, ...post, rate: 0 },
      services: { api: { ...api, calls: { ...api.calls, ...post } }, db },
      faults: [...input.faults, { kind: 'burst', calls: 1, atMs: input.faults[0]?.atMs }],
      durationMs: 10_000,
    })
    simulate(scenario, { onProgress: (_share, _strategy, running) => (system = running) })
    const received = system.services.get('db').servers.map(({ options }) => options.workers.counts.received)
    expect(received.reduce((total, count) => total + count)).toBeLessThanOrEqual(1)
  })
  fc.assert(property, { seed: 1, numRuns: 300 })
})
