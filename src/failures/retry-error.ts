import type { AttemptRecord, CallReport } from '../engine/events.ts'
import type { CallEnd } from '../engine/work.ts'
import type { Failure, Outcome, Reason } from '../scope/failure.ts'
import { Objection } from '../scope/failure.ts'
import { causesOf } from './error-like.ts'

const BRAND = Symbol.for('stormless RetryError')

// Each names only options that every call which can end that way accepts.
const ADVICE: Record<Reason, string> = {
  attempts: 'no attempts left. Raise `attempts`, unless a layer above retries',
  deadline: 'out of time. Raise `deadlineMs`, here or in the caller',
  budget: 'too many calls are failing, so the retry budget is empty. Try again once the dependency has recovered',
  'breaker-open': 'the dependency is down. A batch job can wait it out with `wait`, and for longer with `wait.maxMs`',
  overloaded:
    'no slot came free in time. Raise `concurrency` or `rate`, or set `wait: true`. For a transaction, enlarge the pool',
  'retry-after': 'Retry-After is past the deadline. Wait for as long as it asks, or raise `deadlineMs`',
  'retried-below': 'a lower layer has retried already, or has said not to. Look at its failure, or try again later',
  unsafe:
    'it is not safe to repeat. Find out whether it took effect. A write is repeated only with the same key and body',
  excluded: '`retryOn` does not list this failure',
}

/**
 * A call gave up on a transient failure. Other errors are never wrapped.
 *
 * @example
 * try { await payments.once(charge) }
 * catch (error) { if (outcomeOf(error) === 'unknown') await reconcile() }
 */
export class RetryError extends Error {
  /** The policy's name, or for `createFetch` the origin. */
  readonly dependency: string
  readonly reason: Reason
  /** The worst over all attempts. `unknown` means that the work may have taken effect. */
  readonly outcome: Outcome
  /** How long the dependency, or its breaker, asks callers to stay away. */
  readonly retryAfterMs: number | undefined
  readonly attempts: number
  readonly history: readonly AttemptRecord[]
  /** The status for a service to answer with. Express and Fastify read it, and error handlers often set it. */
  statusCode: number
  readonly #failure: Failure

  static {
    RetryError.prototype.name = 'RetryError'
    Reflect.set(RetryError.prototype, BRAND, true)
  }

  /** Also true of one from the package's other build, since a process may load both ESM and CommonJS. */
  static override [Symbol.hasInstance](value: unknown): value is RetryError {
    return typeof value === 'object' && value !== null && BRAND in value
  }

  constructor(report: CallReport, failure: Failure, cause?: unknown) {
    // The stack would show only the engine's timers, and capturing it is most of the cost of failing fast.
    const limit = Error.stackTraceLimit
    Reflect.set(Error, 'stackTraceLimit', 0)
    super(explain(report, failure, cause), cause === undefined ? undefined : { cause })
    Reflect.set(Error, 'stackTraceLimit', limit)
    this.dependency = report.name
    this.reason = report.reason as Reason
    this.outcome = failure.outcome
    this.retryAfterMs = report.retryAfterMs
    this.attempts = report.attempts
    this.history = report.history
    // To the service's own caller, a 503 would say that the work failed.
    this.statusCode = report.reason === 'deadline' ? 504 : failure.outcome === 'unknown' ? 502 : 503
    // It may be caught where no scope has seen the write.
    this.#failure = report.reason === 'unsafe' ? { ...failure, verdict: 'never' } : failure
  }

  /** How an enclosing policy sees this error. */
  get failure(): Failure {
    return this.#failure
  }
}

/** What a call that ended with an error rejects with. */
export const errorOf = (last: unknown, end: CallEnd): unknown =>
  end.failure ? new RetryError(end.report(), end.failure, last) : last

/** Fastify and some versions of NestJS send this message to the public, so it holds no host, no address and none of the cause's text. */
function explain({ name, attempts, reason }: CallReport, failure: Failure, cause: unknown) {
  const subject = /^[\w -]+$/.test(name) ? name : 'The call'
  const tried = `${attempts} attempt${attempts === 1 ? '' : 's'}`
  const code = causesOf(cause)
    .map((error) => error.code)
    .find((code) => typeof code === 'string' && /^\w+$/.test(code))
  const advice = cause instanceof Objection ? cause.message : ADVICE[reason as Reason]
  const last = code ? ` Last error: ${code}` : ''
  return `${subject} gave up after ${tried} (outcome ${failure.outcome}): ${advice}.${last}`
}
