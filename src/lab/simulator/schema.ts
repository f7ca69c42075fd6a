import * as v from 'valibot'
import { FINITE, FRACTION, POSITIVE } from '../../base/check.ts'
import { DAY_MS } from '../../base/clock.ts'
import { boolean, mapOf, numberBy, numbersBy, oneOrMore, orShort, text, wholeNumber } from '../../config/values.ts'
import { BACKOFF_RULES, BREAKER_RULES, BUDGET_RULES, LAYERS, POLICY_RULES } from '../../engine/options.ts'
import { latencySchema } from './latency.ts'

export const STYLES = ['none', 'fixed', 'exponential', 'jitter', 'breaker', 'stormless'] as const
export type Style = (typeof STYLES)[number]

const name = v.pipe(text, v.nonEmpty('must not be empty'), v.maxLength(60, 'is longer than the limit of 60 characters'))

const orOff = <Full extends v.GenericSchema>(full: Full) =>
  v.union([
    v.pipe(
      boolean,
      v.transform((on) => on && {}),
    ),
    full,
  ]) as v.GenericSchema<boolean | v.InferInput<Full>, false | v.InferOutput<Full>>

const atMost = <Item extends v.GenericSchema>(limit: number, item: Item) =>
  v.pipe(oneOrMore(item), v.maxLength(limit, `has more than the limit of ${limit}`))

const deadlineMs = v.optional(numberBy(POLICY_RULES.deadlineMs))
const concurrency = v.optional(numberBy(POLICY_RULES.concurrency))
const budget = v.optional(orOff(numbersBy(BUDGET_RULES)))

const policy = v.strictObject({
  deadlineMs,
  attempts: v.optional(numberBy(POLICY_RULES.attempts)),
  // A shorter one could leave the clock where it is, and retry for ever.
  attemptTimeoutMs: v.optional(numberBy(['1 or more', (ms) => Number(ms) >= 1])),
  backoff: v.optional(numbersBy(BACKOFF_RULES)),
  budget,
  breaker: v.optional(orOff(numbersBy(BREAKER_RULES))),
  concurrency,
  wait: v.optional(boolean),
  layer: v.optional(v.picklist(LAYERS)),
})

const guard = orOff(
  v.strictObject({
    deadlineMs,
    minMs: v.optional(numberBy(FINITE)),
    concurrency,
    adaptive: v.optional(boolean),
    maxHoldMs: v.optional(numberBy(POSITIVE)),
    budget,
  }),
)

const edge = {
  service: name,
  method: v.optional(v.picklist(['GET', 'POST', 'PUT', 'PATCH', 'DELETE']), 'GET'),
  path: v.optional(v.pipe(text, v.startsWith('/', 'must start with /')), '/'),
  keyed: v.optional(boolean, false),
  policy: v.nullish(policy, {}),
}

const clients = v.strictObject({
  ...edge,
  service: v.optional(name),
  rate: numberBy(FINITE),
  arrivals: v.optional(v.picklist(['poisson', 'even']), 'poisson'),
  count: v.optional(wholeNumber(1), 1),
  oneShot: v.optional(boolean, false),
  latencyMs: v.optional(latencySchema),
  background: v.optional(boolean, false),
})

const call = v.strictObject({ ...edge, share: v.optional(numberBy(FRACTION), 1) })
const instances = v.optional(wholeNumber(1, 100), 1)

const service = v.strictObject({
  replicas: v.optional(wholeNumber(1, 100), 1),
  instances,
  workers: v.optional(numberBy(POLICY_RULES.concurrency), Infinity),
  capacity: v.optional(wholeNumber(1, 1_000_000), 100_000),
  latencyMs: v.optional(latencySchema, 0),
  guard: v.optional(guard, true),
  calls: v.optional(atMost(20, orShort('service', call))),
  parallel: v.optional(boolean, false),
})

const atMs = v.optional(numberBy(FINITE), 0)
const period = { atMs, forMs: v.optional(numberBy(POSITIVE)) }
const target = { ...period, service: v.optional(name), replica: v.optional(wholeNumber(1)) }
const strike = { ...target, share: v.optional(numberBy(FRACTION)) }

const times = numberBy(['from 0 to 1000', (factor) => Number(factor) >= 0 && Number(factor) <= 1000])

const FAULT_KEYS = [...Object.keys(strike), 'status', 'retryAfterMs', 'latencyMs', 'times', 'calls']

/** Another kind's key is refused as such, since "unknown" would be untrue. */
function faultOf<Kind extends string, Entries extends v.ObjectEntries>(kind: Kind, entries: Entries) {
  const refused = v.optional(v.never(`does not apply to ${kind}`))
  const others: object = Object.fromEntries(FAULT_KEYS.map((key) => [key, refused]))
  return v.strictObject({ kind: v.literal(kind), ...others, ...entries })
}

const fault = v.variant('kind', [
  faultOf('error', {
    ...strike,
    status: v.optional(wholeNumber(400, 599), 503),
    retryAfterMs: v.optional(wholeNumber(1, DAY_MS)),
  }),
  faultOf('drop', strike),
  faultOf('hang', strike),
  faultOf('slow', { ...strike, latencyMs: v.optional(numberBy(FINITE)), times: v.optional(times) }),
  faultOf('restart', target),
  faultOf('surge', { ...period, times }),
  faultOf('burst', { atMs, calls: wholeNumber(1, 100_000) }),
])

const gateway = v.pipe(
  v.strictObject({
    config: v.optional(text),
    route: v.optional(text),
    service: v.optional(name),
    instances,
    policy: v.nullish(v.omit(policy, ['wait']), {}),
  }),
  v.check(({ config, route }) => route === undefined || config !== undefined, 'has a route but no config'),
)

const strategy = v.strictObject({
  name: v.optional(name),
  like: v.optional(v.picklist(STYLES)),
  policy: v.nullish(policy, {}),
  guard: v.optional(guard),
  gateway: v.optional(orShort('config', gateway)),
})

/** docs/reference/simulator.md tells what each key means. */
export const scenarioSchema = v.strictObject({
  name: v.optional(name),
  description: v.optional(text),
  focus: v.optional(v.picklist(['success', 'load', 'recovery'])),
  seed: v.optional(wholeNumber(0, 2 ** 32 - 1), 1),
  durationMs: wholeNumber(100, 7 * DAY_MS),
  stepMs: v.optional(wholeNumber(1)),
  networkMs: v.optional(numberBy(['from 0.01 to 60000', (ms) => Number(ms) >= 0.01 && Number(ms) <= 60_000]), 0.5),
  clients: atMost(20, clients),
  services: v.pipe(
    mapOf(name, v.nullish(service, {})),
    v.minEntries(1, 'must not be empty'),
    v.maxEntries(100, 'has more than the limit of 100'),
  ),
  dependency: v.optional(name),
  faults: v.nullish(v.pipe(v.array(fault), v.maxLength(100, 'has more than the limit of 100')), []),
  strategies: v.optional(atMost(12, orShort('like', strategy)), [...STYLES]),
})

export type ScenarioInput = v.InferInput<typeof scenarioSchema>
export type ScenarioFile = v.InferOutput<typeof scenarioSchema>
export type PolicySpec = v.InferOutput<typeof policy>
export type EdgeSpec = v.InferOutput<v.StrictObjectSchema<typeof edge, undefined>>
export type ClientsSpec = v.InferOutput<typeof clients> & EdgeSpec
export type ServiceSpec = v.InferOutput<typeof service>
export type FaultSpec = v.InferOutput<typeof fault>
export type StrategySpec = v.InferOutput<typeof strategy>
