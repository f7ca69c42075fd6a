import { type Call, createCall } from '../../engine/call.ts'
import type { CallReport } from '../../engine/events.ts'
import type { Ruling, Settings } from '../../engine/options.ts'
import type { Attempt, CallEnd, Meaning, Work } from '../../engine/work.ts'
import { classifyError } from '../../failures/classify-error.ts'
import { OUTCOME, statusFailure } from '../../failures/classify-status.ts'
import { consult, failAttempt, meaningOfStatus, overrule, unproven } from '../../failures/judge.ts'
import { outcomeOfAnswer } from '../../failures/outcome.ts'
import { readQuota } from '../../failures/quota.ts'
import { errorOf } from '../../failures/retry-error.ts'
import { IDEMPOTENCY_KEY, REQUEST_ATTEMPT, REQUEST_RETRY, REQUEST_TIMEOUT } from '../../http/headers.ts'
import { writeAttemptHeaders } from '../../http/outgoing.ts'
import type { Reason } from '../../scope/failure.ts'
import type { Scope } from '../../scope/scope.ts'
import type { Safety } from '../../scope/verdict.ts'
import type { HttpAnswer } from './answer.ts'
import type { HttpClient, RequestTraits } from './client.ts'
import type { ReplayStream } from './replay-stream.ts'

/** Copied from an incoming request, these would describe that hop and not this one. */
export const HOP_HEADERS = [REQUEST_TIMEOUT, REQUEST_ATTEMPT, REQUEST_RETRY]

// A property, since a WeakMap with every recent response in it slows garbage collection.
const REPORT = Symbol.for('stormless report')

/**
 * How a response from `createFetch` or `retryAdapter` was reached: its attempts and waits, and why retrying stopped.
 *
 * @example
 * if (retryInfo(response)?.reason === 'budget') warn('orders is failing for everyone')
 */
export const retryInfo = (response: object): CallReport | undefined => Reflect.get(response, REPORT)

export function attachReport(response: object, end: CallEnd): void {
  Reflect.set(response, REPORT, end.report())
}

/** One request, as work for the loop: the rules that every HTTP client shares. A subclass does the sending. */
export abstract class HttpWork<T extends HttpAnswer> implements Work<T> {
  readonly safety: Safety
  readonly key: string | undefined
  readonly method: string
  readonly origin: string | undefined
  isRetry = false
  protected readonly client: HttpClient
  /** The request's body, if it is a stream. */
  protected upload: ReplayStream | undefined
  /** Whether the attempt in flight has been redirected, so that the write itself was accepted. */
  protected redirected = false
  readonly #facts: RequestTraits
  #wasGivenUp = false
  #wasChallenged = false

  constructor(client: HttpClient, facts: RequestTraits) {
    this.safety = facts.safety
    this.key = facts.key
    this.method = facts.method
    this.origin = facts.origin
    this.client = client
    this.#facts = facts
  }

  abstract readonly headers: Headers
  /** Sends one attempt, and ends it with `onAnswer` or `onError`. */
  protected abstract transmit(attempt: Attempt<T>): void
  protected abstract deliver(answer: T, end: CallEnd): void
  protected abstract fail(error: unknown, end: CallEnd): void

  get obstacle(): Reason | undefined {
    if (this.#wasGivenUp) return 'retried-below'
    return this.upload?.replayable === false ? 'unsafe' : undefined
  }

  createCall(parent: Scope | undefined, settings: Settings = this.client.settings): Call {
    const { client, origin } = this
    const { sdk } = this.#facts
    this.#wasGivenUp = !!sdk && client.giveUps.covers(origin, sdk, settings.clock.now())
    this.isRetry = this.#wasGivenUp || !!sdk?.isRetry
    return createCall(client.dependencyOf(origin), sdk?.retries ? { ...settings, attempts: 1 } : settings, this, parent)
  }

  send(attempt: Attempt<T>): void {
    this.redirected = false
    this.transmit(attempt)
  }

  abandon(): void {
    this.upload?.hold()
  }

  discard(answer: T): void {
    answer.discard()
  }

  resolve(answer: T, end: CallEnd): void {
    this.upload?.finish(false)
    const stopHeader = this.#facts.sdk?.stopHeader
    if (stopHeader && hasUsedRetries(end)) answer.setHeader(stopHeader, 'false')
    if (end.failure?.outcome === 'unknown' && outcomeOfAnswer(answer) !== 'unknown')
      answer.setHeader(OUTCOME, 'unknown')
    this.deliver(answer, end)
  }

  reject(error: unknown, end: CallEnd): void {
    this.upload?.finish(true)
    const { sdk } = this.#facts
    if (sdk && end.failure && end.attempts > 1)
      this.client.giveUps.add(this.origin, sdk, this.client.settings.clock.now())
    this.fail(errorOf(error, end), end)
  }

  /** `announces`: also tell the next hop about this attempt. */
  protected writeHeaders(
    attempt: Attempt<T>,
    set: (name: string, value: string) => void,
    announces = true,
    timeMs = attempt.allowedMs,
  ): void {
    if (this.#facts.sentKey) set(IDEMPOTENCY_KEY, this.#facts.sentKey)
    if (announces) writeAttemptHeaders(attempt, set, timeMs)
  }

  onAnswer(attempt: Attempt<T>, answer: T): void {
    const { retryOn } = this.client.settings
    if (attempt.abandoned) return attempt.answer(answer)
    if (answer.status >= 400) this.upload?.hold()
    if (answer.status < 400 || !retryOn) return attempt.answer(answer, this.#meaningOf(answer, undefined))
    consult(
      () => answer.ask(retryOn),
      (ruling) => attempt.answer(answer, this.#meaningOf(answer, ruling)),
      (bug) => {
        answer.discard()
        attempt.fail(bug)
      },
    )
  }

  /** `mayHaveLeft`: something that we cannot see may have been sent before this error. */
  onError(attempt: Attempt<T>, error: unknown, mayHaveLeft = false): void {
    if (!attempt.abandoned) this.upload?.hold()
    // The caller's own stream broke, which says nothing about the dependency.
    if (this.upload?.failed) return attempt.cancel(error)
    const ours = classifyError(error)
    const { retryOn } = this.client.settings
    failAttempt(attempt, error, retryOn, mayHaveLeft ? unproven(ours) : ours, this.redirected)
  }

  #meaningOf(answer: T, ruling: Ruling): Meaning {
    const { wait, rate } = this.client.settings
    const meaning = this.#judge(answer, ruling)
    return wait || rate ? { ...meaning, quota: readQuota(answer.header) } : meaning
  }

  #judge(answer: T, ruling: Ruling): Meaning {
    const { status, header, error } = answer
    const usual = meaningOfStatus(status, header, this.safety === 'keyed', ruling)
    const failure = error ? overrule(ruling, classifyError(error), statusFailure(status, header)) : usual.failure
    if (!failure) return error ? { status, fault: usual.fault } : usual
    // The write itself was accepted, whatever became of the page that it pointed to.
    const wasAccepted = this.safety !== 'safe' && (this.redirected || answer.redirected)
    if (wasAccepted) return { status, failure: { ...failure, outcome: 'unknown' } }
    // A token expires for all calls at once, which no budget could pay for. So each may present a new one, once.
    const isRoutine = status === 401 && ruling === 'refused' && !this.#wasChallenged
    this.#wasChallenged ||= isRoutine
    return { status, failure: { ...failure, isRoutine } }
  }
}

/** A wait that was too long for us is still the SDK's to make, unless we have retried already. */
const hasUsedRetries = ({ failure, attempts, reason }: CallEnd): boolean =>
  !!failure && failure.verdict !== 'now' && (attempts > 1 || reason !== 'retry-after')
