import { describe, expect, it } from 'vitest'
import { writeFiles } from '../../../test/support/files.ts'
import { builtInScenario } from './built-in.ts'
import { loadScenario, parseScenario } from './scenario.ts'
import { simulate } from './simulate.ts'

const BASE = { durationMs: 10_000, clients: { rate: 100, arrivals: 'even' }, services: { api: { latencyMs: 10 } } }
const runs = (input, observers?) => simulate(parseScenario({ ...BASE, ...input }), observers).runs
const figures = (input) => runs({ strategies: 'stormless', ...input })[0].figures
const byName = (name) => Object.fromEntries(simulate(builtInScenario(name)).runs.map((run) => [run.name, run]))

function calls(input) {
  const results = []
  runs(input, { onCall: (result) => results.push(result) })
  return results
}

describe('chance', () => {
  it('gives the same report for the same seed, and another for another', () => {
    const report = (seed) => JSON.stringify(simulate({ ...builtInScenario('partial'), seed }).runs)
    expect(report(7)).toBe(report(7))
    expect(report(7)).not.toBe(report(8))
  })

  it('gives every strategy the same arrivals', () => {
    const [first, ...others] = runs({
      clients: { rate: 100, count: 5 },
      faults: [{ kind: 'error', share: 0.5 }],
      strategies: ['none', 'jitter', 'stormless', { gateway: {} }],
    })
    for (const { timeline } of others) expect(timeline.offered).toEqual(first.timeline.offered)
  })
})

describe('against queueing theory', () => {
  /** Erlang's C formula gives the chance of waiting; the wait is then exponential. */
  function meanResponseMs(workers, meanMs, utilisation) {
    const offered = workers * utilisation
    let blocking = 1
    for (let n = 1; n <= workers; n++) blocking = (offered * blocking) / (n + offered * blocking)
    const waits = blocking / (1 - utilisation * (1 - blocking))
    return meanMs + (waits * meanMs) / (workers - offered)
  }

  it.each([
    [1, 0.5],
    [4, 0.7],
    [10, 0.85],
  ])('matches M/M/%i at %f utilisation', (workers, utilisation) => {
    const rate = (workers * utilisation * 1000) / 40
    const results = calls({
      durationMs: Math.round((200_000 / rate) * 1000),
      networkMs: 0.01,
      clients: { rate },
      services: { api: { workers, latencyMs: { mean: 40 } } },
      strategies: 'none',
    })
    const mean = results.reduce((total, { startedAt, endedAt }) => total + endedAt - startedAt, 0) / results.length
    expect(Math.abs(mean / meanResponseMs(workers, 40, utilisation) - 1)).toBeLessThan(0.03)
  })

  it('loses calls as Erlang B says when there is no room to wait', () => {
    const services = { api: { workers: 2, capacity: 2, latencyMs: { mean: 10 } } }
    // One erlang on two workers: (1/2) / (1 + 1 + 1/2) are lost.
    const { success } = figures({ durationMs: 300_000, clients: { rate: 100 }, services, strategies: 'none' })
    expect(success).toBeCloseTo(0.8, 2)
  })

  it('draws latencies with the stated percentiles and shares', () => {
    const measure = (latencyMs) => figures({ durationMs: 300_000, networkMs: 0.01, services: { api: { latencyMs } } })
    const logNormal = measure({ p50: 20, p99: 200 })
    expect(logNormal.p50Ms / 20).toBeCloseTo(1, 1)
    expect(logNormal.p99Ms / 200).toBeCloseTo(1, 1)
    const mixed = measure([
      { share: 0.95, ms: 10 },
      { share: 0.05, ms: 1000 },
    ])
    expect([Math.round(mixed.p50Ms), Math.round(mixed.p99Ms / 10)]).toEqual([10, 100])
  })
})

describe('built-in scenarios', () => {
  it('amplification: 3, 9, 27, 81, and 1.1 with a budget', () => {
    const all = byName('amplification')
    expect(all['full jitter'].loadByService).toEqual({ web: 3, api: 9, orders: 27, database: 81 })
    expect(all['budget only'].figures.amplification).toBeCloseTo(1.1, 2)
    expect(all.stormless.figures.amplification).toBeLessThan(1.1)
  })

  it('herd: jitter flattens the waves', () => {
    const all = byName('herd')
    const laterPeak = (name) => Math.max(...all[name].timeline.load.slice(8))
    expect(laterPeak('full jitter')).toBeLessThan(laterPeak('exponential') / 3)
    expect(all.stormless.figures.success).toBeGreaterThan(2 * all.exponential.figures.success)
  })

  it('blip: nothing is lost, where a textbook breaker makes an outage', () => {
    const all = byName('blip')
    expect(all.stormless.figures.success).toBe(1)
    expect(all['textbook breaker'].figures.recoveryMs).toBeGreaterThan(9000)
    expect(all['textbook breaker'].timeline.breakerOpen).toContain(1)
    expect(all['full jitter'].timeline.breakerOpen).toBeUndefined()
  })

  it('metastable: plain retries do not recover', () => {
    const all = byName('metastable')
    for (const name of ['fixed interval', 'exponential', 'full jitter']) expect(all[name].figures.recoveryMs).toBeNull()
    expect(all['full jitter'].figures.wasted).toBeGreaterThan(0.8)
    expect(all.stormless.figures.recoveryMs).toSatisfy((ms) => ms !== null && ms < 2000)
  })

  it('overload: a guard that knows the capacity wastes nothing', () => {
    const all = byName('overload')
    expect(all['told its capacity'].figures.wasted).toBe(0)
    expect(all['told its capacity'].figures.goodput).toBeGreaterThan(2.5 * all['no retries'].figures.goodput)
  })

  it.each(['outage', 'fleet'])('%s: retries stay within the budget', (name) => {
    const all = byName(name)
    expect(all['full jitter'].figures.amplification).toBeGreaterThan(2)
    expect(all.stormless.figures.amplification).toBeLessThan(1.11)
  })
})

describe('faults and load', () => {
  const during = { atMs: 1995, forMs: 3000 }

  it.each([
    [{ kind: 'error' }, 0.7],
    [{ kind: 'drop' }, 0.7],
    [{ kind: 'hang' }, 0.7],
    [{ kind: 'restart' }, 0.7],
    [{ kind: 'slow', latencyMs: 30 }, 0.7],
    [{ kind: 'slow', times: 3 }, 0.7],
    [{ kind: 'slow', times: 1.5 }, 1],
  ])('%o', (fault, success) => {
    const clients = { ...BASE.clients, policy: { deadlineMs: 20 } }
    expect(figures({ clients, faults: [{ ...fault, ...during }], strategies: 'none' }).success).toBeCloseTo(success, 2)
  })

  it('adds surges and bursts to the load', () => {
    const faults = [
      { kind: 'surge', times: 3, atMs: 1000, forMs: 2000 },
      { kind: 'burst', calls: 500, atMs: 5000 },
    ]
    expect(figures({ faults }).calls).toBe(1000 + 400 + 500)
  })

  it('keeps working on requests whose caller has left', () => {
    expect(figures({ clients: { rate: 10, policy: { deadlineMs: 5 } }, strategies: 'none' }).wasted).toBe(1)
  })

  it('repeats a write only if it has a key, or never left', () => {
    const load = (edge, kind) =>
      figures({ clients: { rate: 10, method: 'POST', ...edge }, faults: [{ kind }], strategies: 'fixed' }).amplification
    expect([load({}, 'drop'), load({ keyed: true }, 'drop'), load({}, 'restart')]).toEqual([1, 5, 5])
  })

  it('obeys Retry-After', () => {
    const faults = [{ kind: 'error', status: 429, retryAfterMs: 4000, forMs: 1 }]
    const first = calls({ faults, strategies: 'stormless' }).find(({ startedAt }) => startedAt === 0)
    expect(first.endedAt).toBeGreaterThan(4000)
  })

  it('passes deadlines down through guards, and only through them', () => {
    const services = { api: { latencyMs: 50, calls: 'db' }, db: {} }
    const [plain, ours] = runs({
      services,
      clients: { rate: 10, policy: { deadlineMs: 20 } },
      strategies: ['none', 'stormless'],
    })
    expect(plain.loadByService.db).toBeGreaterThan(0.95)
    expect(ours.loadByService.db).toBe(0)
  })

  it('stops the calls of a service that restarts', () => {
    const { amplification } = figures({
      clients: { rate: 0, policy: { attempts: 1 } },
      services: { api: { calls: 'db' }, db: {} },
      faults: [{ kind: 'burst', calls: 10 }, { kind: 'error' }, { kind: 'restart', service: 'api', atMs: 700 }],
      strategies: 'fixed',
    })
    expect(amplification).toBe(2)
  })

  it('lets background clients take workers, and leaves them out of the figures', () => {
    const clients = [
      { rate: 10, arrivals: 'even', policy: { deadlineMs: 500 } },
      { rate: 1, arrivals: 'even', latencyMs: 60_000, background: true },
    ]
    const { calls, success } = figures({ clients, services: { api: { workers: 5 } }, strategies: 'none' })
    expect(calls).toBe(100)
    expect(success).toBeCloseTo(0.4, 1)
  })

  it('lets faults strike a group that has its own latency', () => {
    const under = (fault) => figures({ clients: { rate: 10, latencyMs: 100 }, faults: [fault], strategies: 'none' })
    expect(under({ kind: 'error' }).success).toBe(0)
    expect(under({ kind: 'slow', times: 3 }).p50Ms).toBeCloseTo(301, 0)
  })

  it('ends, though calls hang for ever', () => {
    const clients = { rate: 1, policy: { deadlineMs: Infinity } }
    expect(figures({ clients, faults: [{ kind: 'hang' }], strategies: 'none' }).success).toBe(0)
  })
})

describe('a gateway', () => {
  const config = (route = '', upstream = '') =>
    `upstreams:\n  api: { servers: [http://a, http://b]${upstream} }\nroutes:\n  - { path: /, upstream: api${route} }\n`
  const scenario = (changes) => ({
    ...BASE,
    services: { api: { replicas: 2, latencyMs: 10 } },
    faults: [{ kind: 'error', replica: 1 }],
    strategies: ['none', { gateway: 'gateway.yaml' }],
    ...changes,
  })
  const compare = (gateway, changes = {}) => {
    const file = writeFiles({ 's.json': JSON.stringify(scenario(changes)), 'gateway.yaml': gateway })
    return simulate(loadScenario(file)).runs.map((run) => run.figures)
  }

  it('steers round a replica that fails', () => {
    const [without, behind] = compare(config())
    expect(without.success).toBeCloseTo(0.5, 1)
    expect(behind.success).toBe(1)
    expect(behind.amplification).toBeLessThan(1.1)
  })

  it("follows its route's retryOn", () => {
    expect(compare(config(', retryOn: [502]'))[1].success).toBeCloseTo(0.5, 1)
  })

  it('resends a keyed POST only where the route says that keys are honoured', () => {
    const clients = { rate: 100, method: 'POST', keyed: true }
    expect(compare(config(), { clients })[1].amplification).toBe(1)
    expect(compare(config(', idempotency: upstream'), { clients })[1].success).toBe(1)
  })

  it('keeps a slot while the upstream works for a caller that has left', () => {
    const [, behind] = compare(config('', ', concurrency: 1'), {
      clients: { rate: 100, policy: { deadlineMs: 20 } },
      services: { api: { latencyMs: 100 } },
      faults: [],
    })
    expect(behind.peakLoad).toBeLessThanOrEqual(10)
  })
})
