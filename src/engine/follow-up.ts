import type { Attempt } from './attempt.ts'
import type { Call } from './call.ts'
import type { Retry } from './decide.ts'
import type { Failure } from './failure.ts'

// A batch's calls fail together, and the breaker opens only after some have found the budget empty.
const SECOND_LOOK_MS = 1000

/** Carries out a retry that has been decided on: pays what it costs, and waits for it. */
export function followUp<T>(attempt: Attempt<T>, failure: Failure, { cost, delayMs }: Retry, now: number): void {
  const { call } = attempt
  const { wait } = call.settings
  attempt.scope.supersede(now)
  if (cost === 'budget' || (cost === 'failover' && failure.outcome !== 'not-sent')) call.attemptsCharged++
  if (cost === 'failover') return call.enter(now)
  if (cost === 'budget') return pay(call, delayMs, wait, now)
  if (wait && failure.kind !== 'running') call.pauseDeadline(now)
  call.sleep(delayMs, now)
}

function pay<T>(call: Call<T>, delayMs: number, secondLook: boolean, askedAt: number): void {
  const { dependency } = call
  const answered = (paid: boolean, now: number) => {
    if (call.result) return
    if (paid) return call.sleep(Math.max(0, askedAt + delayMs - now), now)
    dependency.countRefusedRetry(now)
    if (!secondLook) return call.refuse('budget', now)
    call.pauseDeadline(now)
    call.sleep(Math.max(delayMs, SECOND_LOOK_MS), now, (later) => {
      const opened = dependency.breaker && dependency.breaker.openedAt >= askedAt
      if (opened) call.enter(later)
      else pay(call, 0, false, later)
    })
  }
  const paid = dependency.budget?.withdraw(askedAt) ?? true
  if (typeof paid === 'boolean') return answered(paid, askedAt)
  call.sleep(Infinity, askedAt, (now) => call.refuse('deadline', now))
  const later = (granted: boolean) => answered(granted, call.settings.clock.now())
  paid.then(later, () => later(false))
}
