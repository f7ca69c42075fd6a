import type { Reason } from '../scope/failure.ts'
import { MIN_ATTEMPT_MS } from './deadline.ts'
import type { Retry, Standing } from './decide.ts'
import type { RetryContext } from './options.ts'
import { MAX_GAP_MS } from './outage.ts'

/** A call between two attempts. Once it has settled, these do nothing. */
export interface RestingCall extends Standing {
  /** No other call to its dependency was under way when it began. Unset until then: an invalid one never begins. */
  readonly beganAlone: boolean | undefined
  readonly retryContext: RetryContext
  /** Asks for a slot for the next attempt. */
  enter(now: number): void
  /** Wakes by the deadline at the latest. */
  sleep(ms: number, now: number, onWake: (now: number) => void): void
  refuse(reason: Reason, now: number): void
  reject(error: unknown, now: number): void
}

// A batch's calls fail together, and the breaker opens only after some have found the budget empty.
const SECOND_LOOK_MS = 1000
const LOOK_AGAIN_MS = 200

/** Carries out a retry that has been decided on: pays what it costs, and waits for it. */
export function followUp(call: RestingCall, { cost, delayMs, pausesDeadline }: Retry, now: number): void {
  if (pausesDeadline) call.deadline.pause(now)
  if (cost === 'failover') resend(call, now)
  else if (cost === 'budget') pay(call, delayMs, call.settings.wait, now)
  else call.sleep(delayMs, now, (later) => resend(call, later))
}

function pay(call: RestingCall, delayMs: number, secondLook: boolean, askedAt: number): void {
  const { dependency } = call
  const answered = (paid: boolean, now: number) => {
    if (paid) return call.sleep(Math.max(0, askedAt + delayMs - now), now, (later) => awaitTurn(call, later))
    dependency.countRefusedRetry(now)
    if (!secondLook) return call.refuse('budget', now)
    call.deadline.pause(now)
    call.sleep(Math.max(delayMs, SECOND_LOOK_MS), now, (later) => {
      if (dependency.hasBeenDownSince(askedAt)) resend(call, later)
      else pay(call, 0, false, later)
    })
  }
  const paid = dependency.payForRetry(askedAt)
  if (typeof paid === 'boolean') answered(paid, askedAt)
  else
    waitFor(
      call,
      paid.catch(() => false),
      askedAt,
      answered,
    )
}

/** While nothing succeeds, the first call keeps to its backoff, and those that join it take turns. */
function awaitTurn(call: RestingCall, now: number, since = now): void {
  const { dependency, settings } = call
  if (call.beganAlone || settings.wait || dependency.isDown || dependency.outage.takeTurn(now)) return resend(call, now)
  const ms = LOOK_AGAIN_MS * (0.5 + settings.random())
  if (now - since > MAX_GAP_MS || ms + MIN_ATTEMPT_MS > call.deadline.leftMs(now)) call.refuse('budget', now)
  else call.sleep(ms, now, (later) => awaitTurn(call, later, since))
}

function resend(call: RestingCall, now: number): void {
  const { onRetry } = call.settings
  if (!onRetry || call.attempts === 0 || call.deadline.leftMs(now) < MIN_ATTEMPT_MS) return call.enter(now)
  call.deadline.resume(now)
  const told = new Promise((resolve) => resolve(onRetry(call.retryContext)))
  waitFor(call, told, now, (_, later) => call.sleep(0, later, (woken) => call.enter(woken)))
}

/** For no longer than the deadline. */
function waitFor<T>(call: RestingCall, promise: Promise<T>, now: number, then: (value: T, now: number) => void): void {
  const { clock } = call.settings
  call.sleep(Infinity, now, (later) => call.refuse('deadline', later))
  promise.then(
    (value) => then(value, clock.now()),
    (error) => call.reject(error, clock.now()),
  )
}
