// What happens to the dependency. `cpu` is roughly the share of a core that one cell needs, for the scheduler.

/** The dependency, in all. Behind a proxy it is two servers with half the workers each. */
export const WORKERS = 10
export const WORK_MS = 40
export const DEADLINE_MS = 3000
const CAPACITY = (WORKERS * 1000) / WORK_MS

const errors = (rate, forMs) => ({
  about: `${rate * 100}% of requests get 503 for ${forMs / 1000} s, at 100 calls a second`,
  rate: 100,
  fault: { kind: 'error', rate },
  forMs,
  cpu: 0.17,
})

const failure = (forMs, afterMs) => ({
  about: `every request gets 503 for ${forMs / 1000} s, at 100 calls a second`,
  rate: 100,
  fault: { kind: 'error' },
  forMs,
  afterMs,
  cpu: 0.17,
})

const oneBad = (rate, forMs, cpu) => ({
  about: `one of two servers always answers 503, at ${rate} a second; work takes 2 ms`,
  only: 'proxies',
  rate,
  fault: { kind: 'error' },
  faultyServers: 1,
  leadMs: 0,
  workMs: 2,
  forMs,
  cpu,
})

const quietFleet = (forMs) => ({
  about: `50 clients each make one call a second, and every request gets 503 for ${forMs / 1000} s`,
  only: 'fleets',
  rate: 50,
  fault: { kind: 'error' },
  leadMs: 0,
  forMs,
  cpu: 0.15,
})

export const FAULTS = {
  'errors-5': errors(0.05, 10_000),
  'errors-50': errors(0.5, 20_000),
  // The time after each is long enough for the peers' 10 s ejections to end.
  blip: failure(300, 11_000),
  outage: failure(6000, 6000),
  'quiet-8': quietFleet(8000),
  'quiet-60': quietFleet(60_000),
  slow: {
    about: 'work takes five times as long for 8 s, at 80% load',
    rate: 0.8 * CAPACITY,
    fault: { kind: 'slow', latencyMs: 5 * WORK_MS },
    forMs: 8000,
    afterMs: 4000,
    possible: CAPACITY / 5,
    cpu: 0.25,
  },
  overload: {
    about: 'calls come at twice the capacity for 12 s, then at 40% of it',
    rate: 0.4 * CAPACITY,
    surge: 5,
    forMs: 12_000,
    afterMs: 3000,
    possible: CAPACITY,
    cpu: 0.45,
  },
  chain: {
    about:
      'four layers over a dependency that always answers 503, at 10 calls a second; stormless services use guard()',
    oneClient: true,
    layers: 4,
    rate: 10,
    fault: { kind: 'error' },
    leadMs: 0,
    forMs: 10_000,
    cpu: 0.3,
  },
  'one-bad-1': oneBad(1, 10_000, 0.1),
  'one-bad-1000': oneBad(1000, 4000, 0.8),
  restart: {
    about: '500 separate clients each make one call as a 1 s restart begins; default deadlines',
    oneClient: true,
    lone: { groups: 25, size: 20 },
    cpu: 0.25,
  },
}
