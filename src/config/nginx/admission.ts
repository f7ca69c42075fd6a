import { fail, formatPlace } from '../error.ts'
import { MAX_RATE_KEYS } from '../route-schema.ts'
import type { RouteInput } from '../schema.ts'
import type { AccessRule } from '../types.ts'
import type { Block } from './block.ts'
import type { Blockers } from './blockers.ts'
import type { Location, RateZone } from './context.ts'
import type { Directive } from './parse.ts'
import { count, size } from './units.ts'
import { toKeyTemplate } from './variables.ts'

/** What nginx spends on one key of a zone. */
const KEY_BYTES = 128

/** The gateway listens on no Unix socket, so these name no client. */
const isUnix = ({ args }: Directive) => args[0] === 'unix:'

export function realIp({ scope, bindings }: Location): RouteInput['realIp'] {
  const from = scope.all('set_real_ip_from').filter((directive) => !isUnix(directive))
  const directive = scope.one('real_ip_header')
  const header = directive?.args[0]?.toLowerCase() ?? 'x-real-ip'
  if (directive && header === 'proxy_protocol') fail(directive, 'the PROXY protocol is not supported')
  // nginx has by then dropped a header with an underscore.
  if (from.length === 0 || (header.includes('_') && !bindings.underscores)) return undefined
  return { from: from.map(({ args }) => args[0] ?? ''), header, recursive: scope.flag('real_ip_recursive', false) }
}

export function accessRules({ scope }: Location): AccessRule[] | undefined {
  const rules = scope.allOf('allow', 'deny').filter((directive) => !isUnix(directive))
  // They let everyone in, and only serve to hide the rules that would be inherited.
  if (rules.every(({ name, args }) => name === 'allow' && args[0] === 'all')) return undefined
  return rules.map(({ name, args }) => ({ [name]: args[0] }))
}

export function rateZones(http: Block, blockers: Blockers): Map<string, RateZone> {
  const zones = new Map<string, RateZone>()
  blockers.each(http.own('limit_req_zone'), (directive) => {
    const { zone = '', rate = '' } = parameters(directive, 1, /^(zone|rate)=/)
    const [name = '', bytes = ''] = zone.split(':')
    const [, requests, unit] = /^([1-9]\d{0,5})r\/([sm])$/.exec(rate) ?? []
    if (!name) fail(directive, '"limit_req_zone" needs zone=NAME:SIZE')
    if (!requests) fail(directive, `"${rate}" is not a rate; write one such as rate=10r/s or rate=30r/m`)
    const earlier = zones.get(name)
    if (earlier) fail(directive, `the zone "${name}" is already defined at ${formatPlace(earlier.directive)}`)
    const maxKeys = Math.min(MAX_RATE_KEYS, Math.ceil(size(directive, bytes) / KEY_BYTES))
    zones.set(name, { directive, perSecond: Number(requests) / (unit === 'm' ? 60 : 1), maxKeys })
  })
  return zones
}

export function rateLimits({ scope, zones, bindings, blockers }: Location): RouteInput['rateLimit'] {
  const limits = blockers.each(scope.all('limit_req'), (directive) => {
    const given = parameters(directive, 0, /^((zone|burst|delay)=|nodelay$)/)
    const { zone: group = '', burst = '0', delay = '0' } = given
    const zone = zones.get(group) ?? fail(directive, `no limit_req_zone is named "${group}"`)
    const status = scope.one('limit_req_status')
    return {
      group,
      key: toKeyTemplate(zone.directive, bindings),
      perSecond: zone.perSecond,
      maxKeys: zone.maxKeys,
      burst: count(directive, burst),
      delayAfter: 'nodelay' in given ? undefined : count(directive, delay),
      status: status ? count(status) : 503,
    }
  })
  return limits.length > 0 ? limits : undefined
}

/** The `name=value` arguments, from the one at `first` on. */
function parameters(directive: Directive, first: number, known: RegExp): Record<string, string | undefined> {
  const written = directive.args.slice(first)
  const unknown = written.find((parameter) => !known.test(parameter))
  if (unknown !== undefined) fail(directive, `the parameter "${unknown}" is not supported`)
  return Object.fromEntries(written.map((parameter) => parameter.split('=')))
}
