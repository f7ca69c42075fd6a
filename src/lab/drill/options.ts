/** In the order they run: those that may empty a budget, open a breaker or leave retries behind come last. */
export const DRILL_CHECKS = [
  'deadlines',
  'client-errors',
  'writes',
  'retry-after',
  'jitter',
  'keys',
  'amplification',
  'load',
  'recovery',
] as const
export type CheckName = (typeof DRILL_CHECKS)[number]

export const DRILL_FAULTS = ['blip', 'partial', 'outage', 'slow', 'hang', 'restart'] as const
export type DrillFault = (typeof DRILL_FAULTS)[number]

export const DRILL_DEFAULTS = {
  host: '127.0.0.1',
  /** Sent with every call to the entry. */
  headers: {} as Readonly<Record<string, string>>,
  /** Of each POST. */
  body: '{}',
  /** The body of the stand-in's healthy answers. */
  reply: '{}',
  /** Path prefixes, such as a health check's, that the stand-in answers but does not count. */
  ignore: [] as readonly string[],
  only: DRILL_CHECKS as readonly CheckName[],
  skip: [] as readonly CheckName[],
  faults: ['outage', 'slow'] as readonly DrillFault[],
  /** Calls a second under load. */
  rate: 20,
  faultMs: 5000,
  /** How long the drill waits for an answer from the entry. */
  timeoutMs: 30_000,
  /** The silence after which a call is taken to cause no more requests. */
  settleMs: 1000,
  /** The wait that the stand-in asks for. */
  retryAfterS: 3,
  maxAmplification: 5,
  maxLoad: 2,
  maxRecoveryMs: 5000,
}

export type DrillSettings = typeof DRILL_DEFAULTS & {
  /** A GET of this reaches the dependency. */
  url: string
  /** A POST to this writes to the dependency. Without it the drill sends no POST. */
  post?: string
  /** Where the stack expects the dependency. */
  port: number
}

export type DrillOptions = Partial<DrillSettings> & Pick<DrillSettings, 'url' | 'port'>

/** The drill cannot be run as it was asked for. */
export class DrillError extends Error {
  override name = 'DrillError'
}
