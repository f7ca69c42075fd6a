import { BACKOFF_DEFAULTS, type Backoff } from '../../engine/backoff.ts'
import type { PolicyOptions } from '../../engine/options.ts'
import type { GuardOptions } from '../../guard/options.ts'
import type { GatewaySpec } from './gateway-spec.ts'
import type { PolicySpec, ServiceSpec, StrategySpec, Style } from './schema.ts'

/** One way of retrying, applied to every caller in a scenario. */
export interface Strategy extends Pick<StrategySpec, 'policy' | 'guard'> {
  readonly name: string
  readonly like: Style
  readonly gateway?: GatewaySpec
}

export const STYLE_TEXT: Record<Style, readonly [name: string, description: string]> = {
  none: ['no retries', 'Each call is sent once.'],
  fixed: ['fixed interval', 'Every layer retries after the same wait.'],
  exponential: ['exponential', 'Every layer retries, doubling the wait each time.'],
  jitter: ['full jitter', 'Every layer retries, after a random, growing wait.'],
  breaker: ['textbook breaker', 'Five failures in a row stop all calls for 10 s. Retries use full jitter.'],
  stormless: ['stormless', 'Budget, breaker, deadlines, one retrying layer.'],
}

const TEXTBOOK_BREAKER = { failures: 5, cooldownMs: 10_000, holdMs: 0 }

/** The engine's options for one edge. The usual ways are the same engine with its protections switched off. */
export function policyFor({ like, policy }: Strategy, edge: PolicySpec): PolicyOptions {
  if (like === 'stormless') return { ...edge, ...policy }
  const { deadlineMs, attempts, attemptTimeoutMs } = edge
  const { baseMs = BACKOFF_DEFAULTS.baseMs, capMs = BACKOFF_DEFAULTS.capMs } = policy.backoff ?? edge.backoff ?? {}
  const unjittered: Partial<Record<Style, Backoff>> = {
    fixed: () => baseMs,
    exponential: ({ attempt }) => Math.min(capMs, baseMs * 2 ** Math.min(attempt - 1, 64)),
  }
  return {
    deadlineMs,
    attempts: like === 'none' ? 1 : attempts,
    attemptTimeoutMs,
    budget: false,
    breaker: like === 'breaker' && TEXTBOOK_BREAKER,
    layer: 'every',
    ...policy,
    backoff: unjittered[like] ?? { baseMs, capMs },
  }
}

export function guardFor({ like, guard }: Strategy, service: ServiceSpec): GuardOptions | undefined {
  const wanted = guard ?? (like === 'stormless' && {})
  return wanted && service.guard ? { ...service.guard, ...wanted } : undefined
}

function describeGateway({ instances, workers, service, origin }: GatewaySpec): string {
  const gateways = `${instances > 1 ? `${instances} gateways` : 'a gateway'}${workers > 1 ? ` of ${workers} workers` : ''}`
  return `${gateways} before ${service}${origin ? ` (${origin})` : ''}`
}

export function describeStrategy({ like, policy, guard, gateway }: Strategy): string {
  const show = (options: object | boolean) => JSON.stringify(options).replaceAll('"', '').replace(/[:,]/g, '$& ')
  const changes = [
    Object.keys(policy).length > 0 && `policy ${show(policy)}`,
    guard !== undefined && `guard ${show(guard)}`,
    gateway && describeGateway(gateway),
  ].filter(Boolean)
  const [name, description] = STYLE_TEXT[like]
  return changes.length > 0 ? `As ${name}, with ${changes.join(' and ')}.` : description
}
