import { type AsyncContext, captureContext } from '../base/platform.ts'
import { Timer } from '../base/timer.ts'
import type { ProblemResponse } from '../http/problem.ts'
import type { Permit, Place, Queue, Waiter } from '../limits/queue.ts'
import type { GuardSettings } from './options.ts'
import type { RequestScope, Turn } from './request-scope.ts'

/** Gets exactly one of these calls, at once or later, in the async context that it entered in. */
export interface Entrant {
  /** Run the handler, in the request's scope. */
  admit(): void
  /** Send this instead. Like any response, it goes through `scope.respond`. */
  refuse(answer: ProblemResponse): void
  /** While it was queued its caller left, or something else answered. */
  drop?(): void
}

/** The guard, as a request that waits at it sees it. */
interface Admitter {
  readonly settings: GuardSettings
  readonly queue: Queue
  turnAway(scope: RequestScope, reason: 'overloaded', now: number): ProblemResponse
}

/** How long a handler that may never answer gets to wind down. */
const WIND_DOWN_MS = 1000

/** One request's turn at one guard: first a place in the queue, then a slot. Its timer takes back a forgotten slot. */
export class Admission implements Waiter, Turn {
  readonly #timer = new Timer(this)
  readonly guard: Admitter
  readonly #scope: RequestScope
  readonly #entrant: Entrant
  #place: Place | undefined
  #context: AsyncContext | undefined
  #permit: Permit | undefined

  constructor(guard: Admitter, scope: RequestScope, entrant: Entrant) {
    this.guard = guard
    this.#scope = scope
    this.#entrant = entrant
  }

  get requester(): RequestScope {
    return this.#scope
  }

  start(leftMs: number, now: number): void {
    this.#place = this.guard.queue.enter(this, leftMs, now)
    if (!this.#place) return
    this.#context = captureContext()
    this.#scope.watch()
    if (this.#scope.gone) this.leaveQueue()
  }

  admit(permit: Permit, now: number): void {
    const { settings } = this.guard
    if (this.#place && this.#scope.deadlineOn(settings.clock) - now < settings.minMs) {
      this.refuse('overloaded', now)
      return permit.cancel(now)
    }
    this.#permit = permit
    this.#resume(() => {
      this.#timer.set(settings.clock, now + settings.maxHoldMs, now)
      this.#entrant.admit()
    })
  }

  refuse(_reason: string, now: number): void {
    this.#resume(() => this.#entrant.refuse(this.guard.turnAway(this.#scope, 'overloaded', now)))
  }

  leaveQueue(): void {
    if (!this.#place) return
    this.guard.queue.leave(this.#place)
    this.#resume(() => this.#entrant.drop?.())
  }

  end(): void {
    this.leaveQueue()
    const permit = this.#permit
    this.#permit = undefined
    this.#timer.clear()
    permit?.release(this.guard.settings.clock.now())
  }

  endSoon(): void {
    const { clock } = this.guard.settings
    const now = clock.now()
    if (this.#permit) this.#timer.set(clock, Math.min(this.#timer.dueAt, now + WIND_DOWN_MS), now)
  }

  onDue(): void {
    this.end()
  }

  /** The queue calls from the context of whichever request freed the slot. */
  #resume(run: () => void): void {
    this.#place = undefined
    if (this.#context) this.#context.runInAsyncScope(run)
    else run()
  }
}
