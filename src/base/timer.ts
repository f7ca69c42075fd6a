import { type Clock, DAY_MS, systemClock } from './clock.ts'
import { Heap, type Scheduled } from './heap.ts'

export interface Sleeper {
  /** Runs in no particular async context. */
  onDue(now: number): void
}

export interface Alarm extends Scheduled, Sleeper {}

/** Runs all of a clock's alarms from one real timer, which is cheaper than one for each call. */
export class Scheduler {
  readonly #clock: Clock
  readonly #heap = new Heap<Alarm>()
  #armedFor = Infinity
  /** Set only for a wake-up far enough away to keep an idle process from exiting. */
  #disarm: (() => void) | undefined

  constructor(clock: Clock) {
    this.#clock = clock
  }

  add(alarm: Alarm, now: number): void {
    this.#heap.add(alarm)
    if (alarm.dueAt < this.#armedFor) this.#lookAgain(now)
  }

  remove(alarm: Alarm): void {
    this.#heap.remove(alarm)
    if (this.#disarm && !this.#heap.first) this.#cancelWakeUp()
  }

  /** On the next turn of the event loop: calls that end before then never need a timer of their own. */
  #lookAgain(now: number): void {
    this.#cancelWakeUp()
    this.#armedFor = -Infinity
    this.#clock.setTimer(() => this.#run(now), 0)
  }

  #cancelWakeUp(): void {
    this.#disarm?.()
    this.#disarm = undefined
    this.#armedFor = Infinity
  }

  #run(armedFor: number): void {
    this.#disarm = undefined
    this.#armedFor = -Infinity
    // Real timers fire up to a millisecond early, and some fake ones leave `performance.now` alone.
    const read = () => Math.max(this.#clock.now(), armedFor)
    const turnStartedAt = read()
    try {
      for (let alarm = this.#heap.first; alarm && alarm.dueAt <= turnStartedAt; alarm = this.#heap.first) {
        this.#heap.remove(alarm)
        alarm.onDue(read())
      }
    } finally {
      this.#arm(read())
    }
  }

  #arm(now: number): void {
    const first = this.#heap.first
    const at = first ? Math.min(first.dueAt, now + DAY_MS) : Infinity
    this.#armedFor = at
    if (first) this.#disarm = this.#clock.setTimer(() => this.#run(at), Math.max(0, at - now))
  }
}

const schedulers = new WeakMap<object, Scheduler>()
let lastKey: object | undefined
let last: Scheduler

export function schedulerOf(clock: Clock): Scheduler {
  // Installing or removing fake timers replaces `setTimeout`, and strands whatever the old one had armed.
  const key = clock === systemClock ? setTimeout : clock
  if (key === lastKey) return last
  lastKey = key
  last = schedulers.get(key) ?? new Scheduler(clock)
  schedulers.set(key, last)
  return last
}

/** At most one pending wake-up. Its owner holds it rather than extends it, since V8 is slow to build a subclass. */
export class Timer implements Alarm {
  dueAt = Infinity
  order = 0
  heapIndex = -1
  readonly #owner: Sleeper
  #scheduler: Scheduler | undefined

  constructor(owner: Sleeper) {
    this.#owner = owner
  }

  /** Replaces any pending wake-up. */
  set(clock: Clock, at: number, now: number): void {
    this.clear()
    if (at === Infinity) return
    this.dueAt = at
    this.#scheduler = schedulerOf(clock)
    this.#scheduler.add(this, now)
  }

  clear(): void {
    this.#scheduler?.remove(this)
    this.#scheduler = undefined
  }

  onDue(now: number): void {
    this.#owner.onDue(now)
  }
}
