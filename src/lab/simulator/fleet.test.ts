import { describe, expect, it } from 'vitest'
import { writeFiles } from '../../../test/support/files.ts'
import { builtInScenario } from './built-in.ts'
import { loadScenario, parseScenario } from './scenario.ts'
import { simulate } from './simulate.ts'

const BASE = { durationMs: 4000, clients: { rate: 100, arrivals: 'even' }, strategies: 'none' }
const run = (input) => simulate(parseScenario({ ...BASE, ...input })).runs[0]

describe('calls', () => {
  const services = (web) => ({ web: { calls: ['a', 'b'], ...web }, a: { latencyMs: 100 }, b: { latencyMs: 300 } })

  it('take as long as the slowest in parallel, and as their sum otherwise', () => {
    expect(run({ services: services({ parallel: true }) }).figures.p50Ms / 302).toBeCloseTo(1, 1)
    expect(run({ services: services({}) }).figures.p50Ms / 403).toBeCloseTo(1, 1)
  })

  it('in parallel are all made, and the first failure is answered at once', () => {
    const faults = [{ kind: 'error', service: 'a' }]
    const results = []
    const scenario = parseScenario({ ...BASE, services: services({ parallel: true }), faults })
    const [{ loadByService }] = simulate(scenario, { onCall: (result) => results.push(result) }).runs
    expect(loadByService).toEqual({ web: 1, a: 1, b: 1 })
    expect(results.filter(({ succeeded, startedAt, endedAt }) => succeeded || endedAt - startedAt > 5)).toEqual([])
    expect(run({ services: services({}), faults }).loadByService.b).toBe(0)
  })

  it('with a share are made by that part of requests', () => {
    const calls = [{ service: 'a', share: 0.25 }, 'b']
    const { loadByService, figures } = run({ services: services({ calls }) })
    expect(loadByService.a).toBeCloseTo(0.25, 1)
    expect([loadByService.b, figures.success]).toEqual([1, 1])
  })
})

describe('fleets', () => {
  const clients = { rate: 200, policy: { deadlineMs: 200, attempts: 1, breaker: false } }

  it('have a guard for each instance, and one set of workers', () => {
    const goodput = (api) =>
      run({ clients, services: { api: { latencyMs: 50, guard: { concurrency: 1 }, ...api } }, strategies: 'stormless' })
        .figures.goodput
    expect(goodput({})).toBeLessThan(21)
    expect(goodput({ instances: 4 })).toBeGreaterThan(40)
    expect(goodput({ instances: 4, workers: 1 })).toBeLessThan(21)
  })

  it("have a process for each of a gateway's workers and instances, which share its concurrency by worker", () => {
    const file = writeFiles({
      's.json': JSON.stringify({
        ...BASE,
        services: { api: {} },
        strategies: { gateway: { config: 'g.yaml', instances: 3 } },
      }),
      'g.yaml': `workers: 2
upstreams: { api: { servers: http://api.invalid, concurrency: 10 } }
routes: [{ path: /, upstream: api }]`,
    })
    let system
    const [{ description }] = simulate(loadScenario(file), { onProgress: (...args) => (system = args[2]) }).runs
    expect(system.callersOf('api').map(({ queue }) => queue.limit)).toEqual([5, 5, 5, 5, 5, 5])
    expect(description).toContain('3 gateways of 2 workers before api')
  })

  it('are refused when too large', () => {
    const large = { replicas: 100, instances: 100 }
    expect(() => run({ services: { a: large, b: large } })).toThrow('limit of 10,000 instances')
  })

  it('shared-pool: four guards or gateways answer over 90% of what the pool can', () => {
    const scenario = builtInScenario('shared-pool')
    const answered = (name) => {
      let count = 0
      const onCall = ({ succeeded, endedAt }) => (count += succeeded && endedAt > 4000 && endedAt < 64_000)
      simulate({ ...scenario, strategies: scenario.strategies.filter((each) => each.name === name) }, { onCall })
      return count / (250 * 60)
    }
    expect(answered('stormless')).toBeGreaterThan(0.9)
    expect(answered('four gateways')).toBeGreaterThan(0.9)
    expect(answered('with no limit')).toBeLessThan(0.7)
  })
})
