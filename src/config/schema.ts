import { availableParallelism } from 'node:os'
import * as v from 'valibot'
import { DAY_MS } from '../base/clock.ts'
import { BREAKER_RULES, BUDGET_RULES, POLICY_RULES } from '../engine/options.ts'
import { checkRange, formatAddress, parseAddress, parseServerUrl } from './address.ts'
import { MAX_LISTENERS, milliseconds, routeSchema, template } from './route-schema.ts'
import type { GatewayConfig, ListenerConfig } from './types.ts'
import { boolean, checked, converted, mapOf, numberBy, numbersBy, oneOrMore, orShort, wholeNumber } from './values.ts'

const KIB = 1024
const MIB = 1024 * KIB

const file = v.pipe(v.string(), v.nonEmpty('must name a file'))
const address = v.pipe(
  v.union([v.string(), v.number()]),
  converted<string | number, ReturnType<typeof parseAddress>>(parseAddress),
)

const listener = v.pipe(
  orShort(
    'address',
    v.strictObject({
      address,
      name: v.optional(v.string()),
      tls: v.optional(oneOrMore(v.strictObject({ cert: file, key: file }))),
      minTls: v.optional(v.picklist(['TLSv1.2', 'TLSv1.3']), 'TLSv1.2'),
      http2: v.optional(boolean, true),
    }),
  ),
  v.transform(
    ({ address, name = formatAddress(address), tls = [], ...rest }): ListenerConfig => ({
      ...address,
      name,
      tls,
      ...rest,
    }),
  ),
)

const server = orShort(
  'url',
  v.strictObject({
    url: v.pipe(v.string(), converted(parseServerUrl)),
    weight: v.optional(wholeNumber(1, 1_000_000), 1),
    backup: v.optional(boolean, false),
  }),
)

const upstreamTls = v.pipe(
  v.strictObject({
    verify: v.optional(boolean, true),
    ca: v.optional(file),
    servername: v.optional(v.string()),
    cert: v.optional(file),
    key: v.optional(file),
  }),
  v.check(({ cert, key }) => !cert === !key, 'needs both cert and key, or neither'),
)

const disabled = v.pipe(
  v.union([v.literal(false), v.literal('false')]),
  v.transform(() => false as const),
)

const health = v.pipe(
  v.strictObject({
    path: v.optional(
      v.pipe(v.string(), v.regex(/^\/[!"$-~]*$/, 'must start with / and be percent-encoded, such as /ready')),
    ),
    grpc: v.optional(
      v.union([
        v.literal(true),
        v.pipe(v.string(), v.regex(/^[!-~]{0,127}$/, 'must be the name of a service, such as shop.Orders')),
      ]),
    ),
    intervalMs: v.optional(wholeNumber(10, DAY_MS), 1_000),
  }),
  v.check(({ path, grpc }) => (path === undefined) !== (grpc === undefined), 'needs either path or grpc'),
)

const upstreamFields = v.strictObject({
  servers: oneOrMore(server),
  protocol: v.optional(v.picklist(['http1', 'http2']), 'http1'),
  concurrency: v.optional(numberBy(POLICY_RULES.concurrency)),
  adaptive: v.optional(boolean),
  budget: v.optional(v.union([disabled, numbersBy(BUDGET_RULES)])),
  breaker: v.optional(v.union([disabled, numbersBy(BREAKER_RULES)])),
  connectTimeoutMs: v.optional(milliseconds),
  keepAliveMs: v.optional(wholeNumber(0, 2 ** 31 - 1), 4_000),
  dnsRefreshMs: v.optional(milliseconds, 5_000),
  hash: v.optional(v.pipe(template, v.includes('$(', 'must name a part of the request, such as $(clientIp)'))),
  health: v.optional(health),
  tls: v.nullish(upstreamTls, {}),
})

const upstream = v.pipe(
  upstreamFields,
  v.check(
    ({ health, protocol }) => health?.grpc === undefined || protocol === 'http2',
    'needs protocol: http2 for health.grpc',
  ),
)

const limits = v.strictObject({
  headerBytes: v.optional(wholeNumber(KIB, MIB), 16 * KIB),
  headersMs: v.optional(milliseconds, 10_000),
  keepAliveMs: v.optional(milliseconds, 75_000),
  connections: v.optional(wholeNumber(1), 10_000),
  replayBytes: v.optional(wholeNumber(0), MIB),
  totalReplayBytes: v.optional(wholeNumber(0), 64 * MIB),
  drainMs: v.optional(milliseconds, 30_000),
})

const log = v.strictObject({
  level: v.optional(v.picklist(['debug', 'info', 'warn', 'error', 'silent']), 'info'),
  access: v.optional(boolean, false),
  summaryMs: v.optional(wholeNumber(1, DAY_MS), 10_000),
})

const workers = v.pipe(
  v.union([v.number(), v.string()]),
  v.transform((value) => (value === 'auto' ? availableParallelism() : value)),
  wholeNumber(1, 1024),
)

/** What each field means is told in types.ts. */
export const gatewaySchema = v.strictObject({
  $schema: v.optional(v.string()),
  listen: v.optional(
    v.pipe(oneOrMore(listener), v.maxLength(MAX_LISTENERS, `must have at most ${MAX_LISTENERS}`)),
    8080,
  ),
  admin: v.optional(address),
  workers: v.optional(workers, 1),
  trustedProxies: v.nullish(v.array(v.pipe(v.string(), checked(checkRange))), () => []),
  limits: v.nullish(limits, {}),
  log: v.nullish(log, {}),
  upstreams: v.nullish(mapOf(v.string(), upstream), () => ({})),
  routes: v.pipe(v.array(routeSchema), v.minLength(1, 'must not be empty')),
}) satisfies v.GenericSchema<unknown, GatewayConfig>

/** A configuration as it is written in a file. */
export type GatewayInput = v.InferInput<typeof gatewaySchema>
export type ListenerInput = v.InferInput<typeof listener>
export type UpstreamInput = v.InferInput<typeof upstream>
export type RouteInput = v.InferInput<typeof routeSchema>
