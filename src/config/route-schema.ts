import * as v from 'valibot'
import { DAY_MS } from '../base/clock.ts'
import { BACKOFF_RULES, LAYERS, POLICY_RULES } from '../engine/options.ts'
import { BYTES, KEY_RULES } from '../idempotency/options.ts'
import { checkRange } from './address.ts'
import { parseTemplate } from './template.ts'
import type { Route } from './types.ts'
import { boolean, checked, mapOf, numberBy, numbersBy, oneOrMore, orShort, text, wholeNumber } from './values.ts'

export const MAX_LISTENERS = 256
export const MAX_RATE_KEYS = 4_000_000

/** nginx's default for `charset_types`. */
const TEXT_TYPES = 'text/html text/xml text/plain text/vnd.wap.wml application/javascript application/rss+xml'.split(
  ' ',
)

/** Timers hold 31 bits. */
export const milliseconds = wholeNumber(1, 2 ** 31 - 1)

/** These describe one connection, so only the gateway may set them. */
export const CONNECTION_HEADERS = new Set(
  'connection content-length expect keep-alive proxy-connection te trailer transfer-encoding upgrade'.split(' '),
)

const count = (...values: unknown[]) => values.filter((value) => value !== undefined).length
const off = v.optional(boolean, false)
const on = v.optional(boolean, true)
/** What other routers read as a parameter or a wildcard. Here it would match only itself. */
const PLACEHOLDER = /\*|\{\w+\}|(?<=\/):[a-z_]\w*(?![\w:])/i

function checkPlain(path: string): void {
  const found = PLACEHOLDER.exec(path)
  if (!found) return
  const prefix = path.slice(0, found.index)
  throw new Error(`is plain text, so "${found[0]}" would match only itself; use the prefix ${prefix}, or a regex`)
}

const path = v.pipe(v.string(), v.startsWith('/', 'must begin with /'), checked(checkPlain))
const encoded = v.pipe(
  v.string(),
  v.regex(/^[!"$->@-~]*$/, 'must have spaces, ?, # and characters outside ASCII written as %XX'),
)
const regex = v.pipe(v.string(), checked<string>(RegExp))
export const template = v.pipe(text, checked(parseTemplate))
const headerValue = v.pipe(template, v.regex(/^[\t -~]*$/, 'must be one line of ASCII'))
const headerName = v.pipe(v.string(), v.regex(/^[\w!#$%&'*+.^`|~-]+$/, 'is not a header name'), v.toLowerCase())
const settableName = v.pipe(
  headerName,
  v.check((name) => !CONNECTION_HEADERS.has(name), 'describes the connection, so the gateway sets it'),
)
const headers = v.nullish(mapOf(settableName, headerValue), () => ({}))

const host = v.pipe(
  v.string(),
  v.regex(
    /^(\*|(\*\.)?[\w.-]+|[\w.-]+\.\*|\[[\da-fA-F:.]+\])$/,
    'must be a name such as api.example.com, *.example.com or api.*, with no scheme or port',
  ),
  v.toLowerCase(),
)

const rewriteRule = v.strictObject({
  regex,
  to: v.pipe(encoded, v.regex(/^(\/|\$\()/, 'must begin with / or a variable'), checked(parseTemplate)),
  query: v.optional(v.pipe(template, v.regex(/^[!"$-~]*$/, 'must have spaces, # and the like written as %XX'))),
  dropQuery: off,
})

const fixedResponse = v.strictObject({
  status: wholeNumber(200, 599),
  body: v.optional(template),
  type: v.optional(headerValue, 'text/plain; charset=utf-8'),
  location: v.optional(headerValue),
})

const { ttlMs, leaseMs, storeTimeoutMs, maxRunMs, maxResponseBytes } = KEY_RULES

const storedIdempotency = v.strictObject({
  store: v.pipe(
    v.string(),
    v.regex(/^(sqlite:.|(postgres|postgresql|rediss?):\/\/)/, 'must be sqlite:FILE, postgres://… or redis://…'),
    // It would be taken for a file in the root folder.
    v.regex(/^(?!sqlite:\/\/[^/])/, 'takes no // before a file; write sqlite:keys.db or sqlite:/data/keys.db'),
  ),
  caller: oneOrMore(headerName),
  required: off,
  allowLoss: off,
  ...numbersBy({ ttlMs, leaseMs, storeTimeoutMs, maxRunMs, maxRequestBytes: BYTES, maxResponseBytes }).entries,
})

const failure = v.pipe(
  v.union([v.string(), v.number()]),
  v.check(
    (value) => /^(error|timeout|[45]\d\d)$/.test(`${value}`),
    'must be error, timeout or a status from 400 to 599',
  ),
  v.transform((value) => (value === 'error' || value === 'timeout' ? value : Number(value))),
)

const variableName = v.pipe(
  v.string(),
  v.regex(/^[a-z][\w.-]*$/i, 'must name a variable, such as method or header.x-canary'),
  checked((name: string) => parseTemplate(`$(${name})`)),
)

const plainCondition = v.pipe(
  oneOrMore(text),
  v.transform((is) => ({ is, ignoreCase: false, not: false })),
)

const fullCondition = v.pipe(
  v.strictObject({ is: v.optional(oneOrMore(text)), regex: v.optional(regex), ignoreCase: off, not: off }),
  v.check(({ is, regex }) => count(is, regex) === 1, 'needs exactly one of is and regex'),
  v.check(({ is, ignoreCase }) => !(is && ignoreCase), 'has ignoreCase, which applies only to regex'),
)

const range = v.pipe(v.string(), checked(checkRange))
const rangeOrAll = v.pipe(
  v.string(),
  checked((range: string) => range === 'all' || checkRange(range)),
)

const realIp = v.strictObject({
  from: oneOrMore(range),
  header: v.optional(headerName, 'x-forwarded-for'),
  recursive: on,
})

const accessRule = v.pipe(
  v.strictObject({ allow: v.optional(rangeOrAll), deny: v.optional(rangeOrAll) }),
  v.check(({ allow, deny }) => count(allow, deny) === 1, 'needs exactly one of allow and deny'),
)

const rateLimit = v.pipe(
  v.strictObject({
    perSecond: numberBy(['a number from 0.00001 to 1000000', (rate) => Number(rate) >= 1e-5 && Number(rate) <= 1e6]),
    burst: v.optional(wholeNumber(0)),
    delayAfter: v.optional(wholeNumber(0)),
    key: v.optional(template, '$(clientIp)'),
    group: v.optional(text),
    maxKeys: v.optional(wholeNumber(1, MAX_RATE_KEYS), 100_000),
    status: v.optional(wholeNumber(400, 599), 429),
  }),
  v.check(
    ({ perSecond, burst = 1, delayAfter = burst }) => ((burst - delayAfter) * 1000) / perSecond <= DAY_MS,
    'would hold a request back for over a day',
  ),
)

const charset = orShort(
  'name',
  v.strictObject({
    name: v.pipe(v.string(), v.regex(/^[\w.:-]+$/, 'must be a name such as utf-8')),
    types: v.optional(oneOrMore(v.pipe(v.string(), v.toLowerCase())), () => [...TEXT_TYPES]),
  }),
)

const expiry = v.pipe(
  v.union([v.string(), v.number()]),
  v.transform((value) => (value === 'epoch' || value === 'max' ? value : Number(value))),
  v.check(
    (value) => typeof value === 'string' || Math.abs(value) <= 36_500 * DAY_MS,
    'must be epoch, max or a number of milliseconds within 100 years',
  ),
)

const fields = v.strictObject({
  name: v.optional(text),
  listeners: v.optional(v.pipe(oneOrMore(text), v.maxLength(MAX_LISTENERS, `must name at most ${MAX_LISTENERS}`))),
  host: v.optional(oneOrMore(host), '*'),
  path: v.optional(path),
  exact: v.optional(path),
  regex: v.optional(regex),
  ignoreCase: off,
  beforeRegex: off,
  when: v.optional(mapOf(variableName, v.union([plainCondition, fullCondition]))),

  realIp: v.optional(realIp),
  rateLimit: v.optional(oneOrMore(rateLimit)),
  access: v.optional(oneOrMore(accessRule)),

  upstream: v.optional(text),
  respond: v.optional(v.union([v.literal('close'), fixedResponse])),
  acmeDirectory: v.optional(v.pipe(v.string(), v.nonEmpty('must name a directory'))),
  rewrite: v.optional(v.union([v.pipe(encoded, v.startsWith('/', 'must begin with /')), v.array(rewriteRule)])),
  sendPath: v.optional(v.picklist(['clean', 'normalised', 'raw']), 'clean'),
  maxBodyBytes: v.optional(wholeNumber(0)),
  bufferRequests: off,
  idleMs: v.optional(milliseconds, 60_000),
  websocket: on,
  chunked: on,

  deadlineMs: v.optional(numberBy(POLICY_RULES.deadlineMs), 15_000),
  attempts: v.optional(numberBy(POLICY_RULES.attempts)),
  attemptTimeoutMs: v.optional(numberBy(POLICY_RULES.attemptTimeoutMs)),
  backoff: v.optional(numbersBy(BACKOFF_RULES)),
  layer: v.optional(v.picklist(LAYERS)),
  retryOn: v.optional(v.array(failure)),
  retryWindowMs: v.optional(milliseconds),
  idempotent: off,
  idempotency: v.optional(v.union([v.literal('upstream'), storedIdempotency])),

  dropHeaders: v.optional(regex),
  forwarded: on,
  requestHeaders: headers,
  rewriteLocation: v.optional(v.array(v.strictObject({ from: v.string(), to: headerValue })), () => []),
  responseHeaders: headers,
  charset: v.optional(charset),
  expiresMs: v.optional(expiry),
  addHeaders: v.optional(v.array(v.strictObject({ name: settableName, value: headerValue, always: off })), () => []),
})

type Fields = v.InferOutput<typeof fields>

function checkCombination(route: Fields): void {
  const paths = count(route.path, route.exact, route.regex)
  if (route.when && Object.keys(route.when).length === 0) throw new Error('has a when that tests nothing')
  if (paths > 1 || (paths === 0 && !route.when)) throw new Error('needs exactly one of path, exact and regex')
  if (count(route.upstream, route.respond, route.acmeDirectory) !== 1) {
    throw new Error('needs exactly one of upstream and respond, or else acmeDirectory')
  }
  if (route.ignoreCase && route.regex === undefined) throw new Error('has ignoreCase, which applies only to regex')
  if (route.beforeRegex && route.path === undefined) throw new Error('has beforeRegex, which applies only to path')
  if (typeof route.rewrite !== 'string') return
  if (!(route.path ?? route.exact))
    throw new Error('has no prefix to replace; write rewrite as a list of { regex, to }')
  if (route.sendPath === 'raw') throw new Error('cannot both replace its prefix and send the raw path')
}

function named(route: Fields): Route {
  const host = route.host[0] === '*' ? '' : route.host[0]
  const path = route.path ?? route.exact ?? (route.regex === undefined ? '/' : `~${route.regex}`)
  return { ...route, name: route.name ?? `${host}${path}` }
}

export const routeSchema = v.pipe(fields, checked(checkCombination), v.transform(named))
