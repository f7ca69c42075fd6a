import { type Alarm, type Scheduler, schedulerOf } from '../../base/timer.ts'
import { Attempt } from '../../engine/attempt.ts'
import type { BareDependency } from '../../engine/bare-dependency.ts'
import { Call, needsContext } from '../../engine/call.ts'
import { MIN_ATTEMPT_MS } from '../../engine/decide.ts'
import { isHeard } from '../../engine/events.ts'
import type { Settings } from '../../engine/options.ts'
import { currentScope } from '../../scope/context.ts'
import type { Scope } from '../../scope/scope.ts'
import type { OperationWork, Standin } from './operation.ts'

/** Whether a call of this work can start as a `FirstTry`. */
export const isPlain = <T>(dependency: BareDependency, settings: Settings, work: OperationWork<T>): boolean =>
  work.safety === 'safe' && !dependency.breaker?.isOpen && !needsContext(settings)

/**
 * Stands in for a call's first attempt while there is nothing to decide, which for most calls is to the end. It holds
 * the slot, the ticket and the timer, and hands them to a real `Call` as soon as anything but a success needs one.
 */
export class FirstTry<T> implements Standin<T>, Alarm {
  dueAt = Infinity
  order = 0
  heapIndex = -1
  readonly #dependency: BareDependency
  readonly #settings: Settings
  readonly #work: OperationWork<T>
  readonly #parent = currentScope()
  readonly #sentAt: number
  #scheduler: Scheduler | undefined
  #ticket = 0
  #succeeded = false
  #attempt: Attempt<T> | undefined

  constructor(dependency: BareDependency, settings: Settings, work: OperationWork<T>) {
    this.#dependency = dependency
    this.#settings = settings
    this.#work = work
    this.#sentAt = settings.clock.now()
  }

  get attempt(): Attempt<T> {
    if (this.#attempt) return this.#attempt
    const call = this.#newCall()
    this.#attempt = new Attempt(call, this.#sentAt)
    this.#attempt.ticket = this.#ticket
    this.#attempt.closed = this.#succeeded
    if (this.#succeeded) call.result = 'success'
    else call.adopt(this.#attempt, this.dueAt)
    // Only now, or the scheduler would drop its real timer and start another.
    this.#scheduler?.remove(this)
    return this.#attempt
  }

  get scope(): Scope {
    return this.attempt.scope
  }

  /** A call that has to wait or be refused goes on as a real one. */
  start(): void {
    const dependency = this.#dependency
    const settings = this.#settings
    const now = this.#sentAt
    dependency.countCall(now)
    const dueAt = Math.min(now + settings.deadlineMs, this.#parent?.deadlineOn(settings.clock) ?? Infinity)
    if (dueAt - now < MIN_ATTEMPT_MS || !dependency.queue.takeSlot(now)) return this.#newCall().enter(now)
    this.#ticket = dependency.breaker?.send() ?? 0
    this.dueAt = dueAt
    if (dueAt < Infinity) this.#scheduler = schedulerOf(settings.clock)
    this.#scheduler?.add(this, now)
    this.#work.run(this, 1)
  }

  answer(value: T): void {
    if (this.#attempt || isHeard(this.#settings.onEvent)) return this.attempt.answer(value)
    const now = this.#settings.clock.now()
    this.#succeeded = true
    this.#scheduler?.remove(this)
    this.#dependency.learn(this.#ticket, 'success', this.#sentAt, now)
    this.#dependency.queue.release(now)
    this.#work.resolve(value)
  }

  fail(error: unknown): void {
    this.attempt.fail(error)
  }

  onDue(now: number): void {
    this.attempt.call.onDue(now)
  }

  #newCall(): Call<T> {
    return new Call(this.#dependency, this.#settings, this.#work, this.#parent, this.#sentAt)
  }
}
