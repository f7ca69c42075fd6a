import { parse } from 'yaml'
import { parseScenario } from './scenario.ts'
import type { Scenario } from './scenario-type.ts'

const USUAL = `strategies:
  - none
  - fixed
  - exponential
  - jitter
  - breaker
  - stormless`

/** As text, since users print them as starting files. */
export const BUILT_IN = {
  amplification: `description: >-
  Four layers make three attempts each, and the database below them is down.
  Each layer triples the load on the next, unless retries have a budget and happen at one layer.
focus: load
durationMs: 30000
clients:
  rate: 100
  policy: &three-attempts { attempts: 3, backoff: { baseMs: 10 } }
services:
  web: { latencyMs: 2, calls: { service: api, policy: *three-attempts } }
  api: { latencyMs: 2, calls: { service: orders, policy: *three-attempts } }
  orders: { latencyMs: 2, calls: { service: database, policy: *three-attempts } }
  database: { latencyMs: 5, guard: false } # it knows nothing of stormless
faults:
  - { kind: error, service: database } # from start to end
${USUAL}
  - { name: budget only, like: stormless, policy: { breaker: false } }
`,

  herd: `description: >-
  A thousand clients reconnect at the same instant, while the service is still restarting. It takes 100 requests
  at a time. Every strategy sends that first wave. Without jitter more follow, and most of each is turned away.
durationMs: 10000
stepMs: 100 # of the charts
clients:
  rate: 0 # only the burst
  count: 1000
services:
  sessions: { workers: 100, capacity: 100, latencyMs: 40 }
faults:
  - { kind: restart, atMs: 500, forMs: 1000 }
  - { kind: burst, atMs: 600, calls: 1000 }
`,

  blip: `description: >-
  The service restarts, and refuses connections for 300 ms. No caller should notice.
durationMs: 15000
clients:
  rate: 200
  policy: { deadlineMs: 3000 }
services:
  orders: { workers: 20, latencyMs: { p50: 20, p99: 80 } }
faults:
  - { kind: restart, atMs: 3000, forMs: 300 }
`,

  partial: `description: >-
  For ten seconds 30% of requests fail. Unlimited retries hide that at the price of 40% more load while it lasts,
  a budget hides a part of it, and a textbook breaker makes it an outage.
durationMs: 20000
clients:
  rate: 200
  policy: { deadlineMs: 3000 }
services:
  orders: { workers: 20, latencyMs: 40 }
faults:
  - { kind: error, share: 0.3, atMs: 4000, forMs: 10000 }
`,

  outage: `description: >-
  Every request fails for eight seconds. What counts is the load on a service that is trying to come back,
  and how soon calls succeed once it has.
focus: load
durationMs: 20000
clients:
  rate: 200
  policy: { deadlineMs: 3000 }
services:
  orders: { workers: 20, latencyMs: 40 }
faults:
  - { kind: error, atMs: 4000, forMs: 8000 }
`,

  metastable: `description: >-
  A service at 80% of its capacity is five times slower for three seconds. Requests time out in its queue,
  and their retries keep the queue full long after the cause has gone.
durationMs: 30000
clients:
  rate: 200
  policy: { deadlineMs: 3000, attemptTimeoutMs: 1000 }
services:
  orders: { workers: 10, latencyMs: 40 } # 250 requests a second
faults:
  - { kind: slow, latencyMs: 200, atMs: 5000, forMs: 3000 }
`,

  overload: `description: >-
  For 16 seconds calls come at twice the rate that the service can answer, so many of those must fail.
  A queue that serves callers who have left does far worse.
durationMs: 30000
clients:
  rate: 200
  policy: { deadlineMs: 3000 }
services:
  orders: { workers: 10, latencyMs: 40 } # 250 requests a second
faults:
  - { kind: surge, times: 2.5, atMs: 4000, forMs: 16000 }
${USUAL}
  - { name: told its capacity, like: stormless, guard: { concurrency: 10 } }
`,

  'shared-pool': `description: >-
  Four instances of a service share one pool of ten workers, and for a minute calls come at twice the rate that it
  can answer. Each instance sees a quarter of the queue, and gains nothing by holding back unless the others do too.
durationMs: 75000
clients:
  rate: 200
  policy: { deadlineMs: 3000 }
services:
  orders: { instances: 4, workers: 10, latencyMs: { p50: 36, p99: 108 } } # 250 requests a second in all
faults:
  - { kind: surge, times: 2.5, atMs: 4000, forMs: 60000 }
strategies:
  - none
  - jitter
  - breaker
  - { name: with no limit, like: stormless, guard: { adaptive: false } }
  - stormless
  - { name: four gateways, gateway: { instances: 4, policy: { deadlineMs: 3000 } } }
`,

  fleet: `description: >-
  Each call comes from a new process, such as a function or a command, so no client's budget or breaker ever learns
  that the service is failing. Only the service's guard can see the whole fleet.
focus: load
durationMs: 20000
clients:
  rate: 200
  oneShot: true
services:
  orders: { workers: 20, latencyMs: 40 }
faults:
  - { kind: error, atMs: 4000, forMs: 10000 }
`,
}

export type BuiltInName = keyof typeof BUILT_IN

export const isBuiltIn = (name: string): name is BuiltInName => Object.hasOwn(BUILT_IN, name)

export const builtInText = (name: BuiltInName) => `name: ${name}\n${BUILT_IN[name]}`

export const builtInScenario = (name: BuiltInName): Scenario => parseScenario(parse(builtInText(name)))
