import type { Failure, Reason } from '../scope/failure.ts'
import type { Retry, Standing } from './decide.ts'

/** A call between two attempts. Once it has settled, these do nothing. */
export interface RestingCall extends Standing {
  /** Asks for a slot for the next attempt. */
  enter(now: number): void
  /** Wakes by the deadline at the latest, and by default enters. */
  sleep(ms: number, now: number, onWake?: (now: number) => void): void
  refuse(reason: Reason, now: number): void
}

// A batch's calls fail together, and the breaker opens only after some have found the budget empty.
const SECOND_LOOK_MS = 1000

/** Carries out a retry that has been decided on: pays what it costs, and waits for it. */
export function followUp(call: RestingCall, failure: Failure, { cost, delayMs }: Retry, now: number): void {
  const { wait } = call.settings
  if (cost === 'failover') return call.enter(now)
  if (cost === 'budget') return pay(call, delayMs, wait, now)
  if (wait && failure.kind !== 'running') call.deadline.pause(now)
  call.sleep(delayMs, now)
}

function pay(call: RestingCall, delayMs: number, secondLook: boolean, askedAt: number): void {
  const { dependency } = call
  const answered = (paid: boolean, now: number) => {
    if (paid) return call.sleep(Math.max(0, askedAt + delayMs - now), now)
    dependency.countRefusedRetry(now)
    if (!secondLook) return call.refuse('budget', now)
    call.deadline.pause(now)
    call.sleep(Math.max(delayMs, SECOND_LOOK_MS), now, (later) => {
      const opened = dependency.breaker && dependency.breaker.openedAt >= askedAt
      if (opened) call.enter(later)
      else pay(call, 0, false, later)
    })
  }
  const paid = dependency.payForRetry(askedAt)
  if (typeof paid === 'boolean') return answered(paid, askedAt)
  call.sleep(Infinity, askedAt, (now) => call.refuse('deadline', now))
  const later = (granted: boolean) => answered(granted, call.settings.clock.now())
  paid.then(later, () => later(false))
}
