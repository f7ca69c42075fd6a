import { type Clock, systemClock } from '../base/clock.ts'
import { type Link, List } from '../base/list.ts'
import { checkFault, covers, endOf, type Fault, startOf } from './fault.ts'

/** One request. Exactly one of `answer` and `drop` is called, unless it hangs for ever. */
export interface Job {
  /** The work that it asks for, which a `latencyMs` function may heed. */
  readonly ownLatencyMs?: number
  /** Runs after the service's own latency and keeps the worker until `done`: calls to other services, for example. */
  work?(done: (status: number) => void): void
  answer(status: number, fault?: Fault): void
  /** The connection closed without an answer, after the request had arrived. */
  drop(): void
}

export interface FaultyServiceOptions {
  /** Requests worked on at once. The rest queue, first in first out. Default `Infinity`. */
  workers?: number
  /** How long each takes, or a function that draws it. Default 0. */
  latencyMs?: number | ((job: Job) => number)
  /** The most requests held, queued or running. Others get 503. Default 100 000. */
  capacity?: number
  /** Played from the start. */
  faults?: readonly Fault[]
  clock?: Clock
  random?: () => number
}

interface Task extends Link<Task> {
  readonly job: Job
  readonly scripted: Fault | undefined
  /** Set while it runs. */
  cancelTimer: (() => void) | undefined
  /** Set while it hangs. */
  hungBy: Fault | undefined
  lost: boolean
}

/**
 * A service as a queue in front of workers, with no sockets, so that the faulty server and the simulator share it.
 * It cannot be told that a caller has left: like most real services, it finishes work that nobody waits for.
 */
export class FaultyService {
  /** Requests that arrived, and those whose work was finished. */
  readonly counts = { received: 0, completed: 0 }
  /** Called when a restart begins and when it ends. */
  onAvailability: ((isUp: boolean) => void) | undefined
  readonly #clock: Clock
  readonly #random: () => number
  readonly #workers: number
  readonly #capacity: number
  readonly #latencyMs: (job: Job) => number
  readonly #queue = new List<Task>()
  readonly #running = new List<Task>()
  #active: readonly Fault[] = []
  #cancelNextChange: (() => void) | undefined
  #isUp = true
  #isDispatching = false

  constructor(options: FaultyServiceOptions = {}) {
    const { latencyMs = 0 } = options
    this.#clock = options.clock ?? systemClock
    this.#random = options.random ?? Math.random
    this.#workers = options.workers ?? Infinity
    this.#capacity = options.capacity ?? 100_000
    this.#latencyMs = typeof latencyMs === 'function' ? latencyMs : () => latencyMs
    this.play(options.faults ?? [])
  }

  /** False during a restart, when a connection would be refused. */
  get isUp(): boolean {
    return this.#isUp
  }

  get queued(): number {
    return this.#queue.size
  }

  get running(): number {
    return this.#running.size
  }

  /** Replaces all faults with these, whose times count from now. An empty list heals the service. */
  play(faults: readonly Fault[]): void {
    faults.forEach(checkFault)
    this.#cancelNextChange?.()
    const startedAt = this.#clock.now()
    const changes = faults.flatMap((fault) => [startOf(fault), endOf(fault)])
    const change = (elapsedMs: number) => {
      const next = Math.min(...changes.filter((ms) => ms > elapsedMs))
      this.#cancelNextChange =
        next < Infinity ? this.#clock.setTimer(() => change(next), startedAt + next - this.#clock.now()) : undefined
      this.#activate(faults.filter((fault) => covers(fault, elapsedMs)))
    }
    change(0)
  }

  /** Takes a request, and may answer before it returns. `scripted` strikes this request alone. */
  handle(job: Job, scripted?: Fault): void {
    if (!this.#isUp) return job.drop()
    this.counts.received++
    const fault = scripted ?? this.#strike('error', 'drop')
    if (fault?.kind === 'error') return job.answer(fault.status ?? 503, fault)
    if (fault?.kind === 'drop') return job.drop()
    if (this.queued + this.running >= this.#capacity) return job.answer(503)
    const links = { previous: undefined, next: undefined }
    this.#queue.push({ job, scripted, cancelTimer: undefined, hungBy: undefined, lost: false, ...links })
    this.#dispatch()
  }

  /** Drops all work and leaves no timer behind. */
  stop(): void {
    this.#cancelNextChange?.()
    this.#isUp = false
    this.#loseAll()
  }

  #activate(active: readonly Fault[]): void {
    this.#active = active
    const isUp = !active.some((fault) => fault.kind === 'restart')
    if (isUp !== this.#isUp) {
      this.#isUp = isUp
      if (!isUp) this.#loseAll()
      this.onAvailability?.(isUp)
    }
    const released: Task[] = []
    for (let task = this.#running.first; task; task = task.next) {
      if (task.hungBy && !task.scripted && !active.includes(task.hungBy)) released.push(task)
    }
    for (const task of released) this.#begin(task)
  }

  #strike(kind: Fault['kind'], otherKind: Fault['kind']): Fault | undefined {
    for (const fault of this.#active) {
      if (fault.kind !== kind && fault.kind !== otherKind) continue
      if (fault.rate === undefined || this.#random() < fault.rate) return fault
    }
    return undefined
  }

  // A loop, since work that takes no time would otherwise recurse once for each queued request.
  #dispatch(): void {
    if (this.#isDispatching) return
    this.#isDispatching = true
    for (let task = this.#queue.first; task && this.running < this.#workers; task = this.#queue.first) {
      this.#queue.remove(task)
      this.#running.push(task)
      this.#begin(task)
    }
    this.#isDispatching = false
  }

  #begin(task: Task): void {
    const fault = task.scripted ?? this.#strike('slow', 'hang')
    task.hungBy = fault?.kind === 'hang' ? fault : undefined
    if (task.hungBy) return
    const ms = fault?.latencyMs ?? this.#latencyMs(task.job)
    if (ms > 0) task.cancelTimer = this.#clock.setTimer(() => this.#work(task), ms)
    else this.#work(task)
  }

  #work(task: Task): void {
    task.cancelTimer = undefined
    if (task.job.work) task.job.work((status) => this.#finish(task, status))
    else this.#finish(task, 200)
  }

  #finish(task: Task, status: number): void {
    if (task.lost) return
    this.#running.remove(task)
    this.counts.completed++
    task.job.answer(status)
    this.#dispatch()
  }

  #loseAll(): void {
    for (const list of [this.#queue, this.#running]) {
      for (let task = list.first; task; task = list.first) {
        list.remove(task)
        task.lost = true
        task.cancelTimer?.()
        task.job.drop()
      }
    }
  }
}
