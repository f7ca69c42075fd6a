import * as v from 'valibot'
import { BACKOFF_RULES, LAYERS, POLICY_RULES } from '../engine/options.ts'
import { BYTES, KEY_RULES } from '../idempotency/options.ts'
import { parseTemplate } from './template.ts'
import type { Route } from './types.ts'
import { boolean, checked, mapOf, numberBy, numbersBy, oneOrMore, text, wholeNumber } from './values.ts'

export const MAX_LISTENERS = 256

/** Timers hold 31 bits. */
export const milliseconds = wholeNumber(1, 2 ** 31 - 1)

/** These describe one connection, so only the gateway may set them. */
export const CONNECTION_HEADERS = new Set(
  'connection content-length expect keep-alive proxy-connection te trailer transfer-encoding upgrade'.split(' '),
)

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
const template = v.pipe(text, checked(parseTemplate))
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

const fields = v.strictObject({
  name: v.optional(text),
  listeners: v.optional(v.pipe(oneOrMore(text), v.maxLength(MAX_LISTENERS, `must name at most ${MAX_LISTENERS}`))),
  host: v.optional(oneOrMore(host), '*'),
  path: v.optional(path),
  exact: v.optional(path),
  regex: v.optional(regex),
  ignoreCase: off,
  beforeRegex: off,

  upstream: v.optional(text),
  respond: v.optional(v.union([v.literal('close'), fixedResponse])),
  rewrite: v.optional(v.union([v.pipe(encoded, v.startsWith('/', 'must begin with /')), v.array(rewriteRule)])),
  sendPath: v.optional(v.picklist(['clean', 'normalised', 'raw']), 'clean'),
  maxBodyBytes: v.optional(wholeNumber(0)),
  idleMs: v.optional(milliseconds, 60_000),
  websocket: on,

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
  addHeaders: v.optional(v.array(v.strictObject({ name: settableName, value: headerValue, always: off })), () => []),
})

type Fields = v.InferOutput<typeof fields>

function checkCombination(route: Fields): void {
  const count = (...values: unknown[]) => values.filter((value) => value !== undefined).length
  if (count(route.path, route.exact, route.regex) !== 1) throw new Error('needs exactly one of path, exact and regex')
  if (count(route.upstream, route.respond) !== 1) throw new Error('needs exactly one of upstream and respond')
  if (route.ignoreCase && route.regex === undefined) throw new Error('has ignoreCase, which applies only to regex')
  if (route.beforeRegex && route.path === undefined) throw new Error('has beforeRegex, which applies only to path')
  if (typeof route.rewrite !== 'string') return
  if (route.regex !== undefined) throw new Error('has no prefix to replace; write rewrite as a list of { regex, to }')
  if (route.sendPath === 'raw') throw new Error('cannot both replace its prefix and send the raw path')
}

function named(route: Fields): Route {
  const host = route.host[0] === '*' ? '' : route.host[0]
  return { ...route, name: route.name ?? `${host}${route.path ?? route.exact ?? `~${route.regex}`}` }
}

export const routeSchema = v.pipe(fields, checked(checkCombination), v.transform(named))
