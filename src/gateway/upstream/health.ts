import type { Balancer } from '../../engine/balancer.ts'
import type { Dependency } from '../../engine/dependency.ts'
import type { Replica } from '../../engine/replica.ts'

/** Asks whether a replica is well, and answers once, later. Returns what frees its connection. */
export type HealthProbe<R> = (replica: R, answer: (isWell: boolean) => void) => () => void

export interface HealthPlan<R> {
  readonly probe: HealthProbe<R>
  /** Set if the probe says who is ready. Otherwise it only tests replicas that were ejected and get no requests. */
  readonly intervalMs?: number
}

/** A busy server may keep a check waiting behind its requests, so a short interval does not shorten this. */
const TIMEOUT_MS = 2000
/** Longer than the balancer goes without sending a request to an ejected replica, while there are any to send. */
const IDLE_MS = 15_000
const RETEST_MS = 5000

/** Asks an upstream's replicas how they are, apart from its traffic. */
export class HealthChecks<R extends Replica> {
  readonly #balancer: Balancer<R>
  readonly #dependency: Dependency
  readonly #plan: HealthPlan<R>
  /** The checks in flight, and how to end each. */
  readonly #asking = new Map<R, () => void>()
  #cancelRound: (() => void) | undefined

  constructor(balancer: Balancer<R>, dependency: Dependency, plan: HealthPlan<R>) {
    this.#balancer = balancer
    this.#dependency = dependency
    this.#plan = plan
    if (plan.intervalMs === undefined) for (const replica of balancer.members) this.#setReady(replica, undefined)
    this.#schedule()
  }

  /** Checks at once those that are due. Settles when they have answered. */
  run(): Promise<unknown> {
    const isDue = (replica: R) => !this.#asking.has(replica) && (this.#judgesReadiness || this.#isForgotten(replica))
    return Promise.all(this.#balancer.members.filter(isDue).map((replica) => this.#ask(replica)))
  }

  stop(): void {
    this.#cancelRound?.()
    for (const end of this.#asking.values()) end()
  }

  get #judgesReadiness(): boolean {
    return this.#plan.intervalMs !== undefined
  }

  get #now(): number {
    return this.#dependency.settings.clock.now()
  }

  /** With jitter, so that gateways that started together do not ask together. */
  #schedule(): void {
    const { clock, random } = this.#dependency.settings
    const round = () => {
      this.#schedule()
      this.run()
    }
    this.#cancelRound = clock.setTimer(round, (this.#plan.intervalMs ?? RETEST_MS) * (0.75 + random() / 2), true)
  }

  /** It is ejected, and no request is coming to find out whether it has recovered. */
  #isForgotten({ breaker, pending, lastSentAt }: R): boolean {
    return !!breaker?.isOpen && pending === 0 && this.#now - lastSentAt >= IDLE_MS
  }

  #ask(replica: R): Promise<void> {
    return new Promise((resolve) => {
      let isOver = false
      const end = (isWell?: boolean) => {
        if (isOver) return
        isOver = true
        this.#asking.delete(replica)
        cancelTimeout()
        free()
        if (isWell !== undefined && this.#balancer.members.includes(replica)) this.#hear(replica, isWell)
        resolve()
      }
      const timeoutMs = Math.max(TIMEOUT_MS, this.#plan.intervalMs ?? 0)
      const cancelTimeout = this.#dependency.settings.clock.setTimer(() => end(false), timeoutMs, true)
      const free = this.#plan.probe(replica, end)
      this.#asking.set(replica, end)
    })
  }

  #hear(replica: R, isWell: boolean): void {
    // A server can pass its checks and fail its requests, so a check alone undoes an ejection only in these two cases.
    const deservesAnotherChance = replica.isReady === false || this.#isForgotten(replica)
    if (isWell && deservesAnotherChance) replica.breaker?.record(replica.breaker.send(), 'success', this.#now)
    this.#setReady(replica, this.#judgesReadiness ? isWell : undefined)
  }

  #setReady(replica: R, isReady: boolean | undefined): void {
    replica.isReady = isReady
    this.#balancer.review(this.#dependency, replica, this.#now)
  }
}
