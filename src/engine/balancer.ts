import { Breaker } from '../limits/breaker.ts'
import type { Failure } from '../scope/failure.ts'
import type { Safety } from '../scope/verdict.ts'
import { emit } from './events.ts'
import type { Settings } from './options.ts'
import type { Affinity, Observation, Replica } from './replica.ts'

/** The call that a replica is chosen for. */
export interface Need {
  readonly safety: Safety
  readonly affinity?: Affinity
  /** Replicas that have failed it. */
  readonly tried: readonly Replica[] | undefined
}

/** What is known of all the replicas together. */
export interface Outlook {
  readonly settings: Settings
  readonly isDown: boolean
  /** Silence for longer than this looks like a hang. */
  readonly patienceMs: number
}

/** A replica's breaker only steers traffic to the others, so opening it is cheap and can come early. */
const REPLICA_FAILURES = 3
/** A replica with no failure for this long takes a failover at no cost. */
const FRESH_MS = 1000
/** The longest that an ejected replica goes without a probe while there is traffic. */
const OVERDUE_MS = 10_000

/** Chooses a replica for each attempt: by weight in turn, passing over those that are out, hang or fall behind. */
export class Balancer<R extends Replica = Replica> {
  /** May be replaced at any time, but never by an empty list. */
  members: readonly R[]

  constructor(members: readonly R[]) {
    this.members = members
  }

  /** Whether the call can move at once, and for free, to a replica that it has not tried and that shows no trouble. */
  canFailOver(dependency: Outlook, call: Need, now: number): boolean {
    return !dependency.isDown && this.#fresh(dependency, call, now).length > 0
  }

  begin(dependency: Outlook, call: Need, now: number): R {
    const { members } = this
    const replica = members.length === 1 ? (members[0] as R) : this.#choose(dependency, call, now)
    const { breaker, random } = dependency.settings
    if (breaker) replica.breaker ??= new Breaker({ failures: REPLICA_FAILURES }, random)
    if (replica.breaker?.isOpen) replica.breaker.takeProbe(now)
    replica.pending++
    replica.lastSentAt = now
    replica.silentSince = Math.min(replica.silentSince, now)
    return replica
  }

  end(replica: Replica, failure: Failure | undefined, abandoned: boolean, now: number): void {
    replica.pending--
    if (!abandoned) replica.silentSince = replica.pending > 0 ? now : Infinity
    if (failure?.kind === 'overloaded') replica.failedAt = now
    // It may be restarting, and a server can accept connections long before it can answer.
    if (replica.isReady && failure?.kind === 'error' && failure.outcome === 'not-sent') replica.isReady = false
  }

  /** `ticket` is from the replica's breaker. */
  learn(dependency: Outlook, replica: Replica, ticket: number, seen: Observation): void {
    const { breaker } = replica
    if (!breaker) return
    if (!breaker.isOpen && seen.health !== 'neutral') replica.compare(seen, this.members)
    if (breaker.record(ticket, seen.health, seen.at)) this.review(dependency, replica, seen.at)
  }

  /** Call it when a replica's breaker or its readiness may have changed. */
  review({ settings: { name, onEvent } }: Outlook, replica: Replica, now: number): void {
    const { isOut, outSince } = replica
    if (isOut === (outSince !== undefined)) return
    replica.outSince = isOut ? now : undefined
    if (outSince !== undefined) replica.warmUp(now - outSince, now)
    if (this.members.length > 1)
      emit(onEvent, { type: 'breaker', name, replica: replica.name, state: isOut ? 'open' : 'closed' })
  }

  /** A check that all of them fail is more likely to be wrong than they are. */
  get #ready(): readonly R[] {
    return prefer(this.members, (replica) => replica.isReady !== false)
  }

  #fresh(dependency: Outlook, call: Need, now: number): R[] {
    return this.#ready.filter(
      (replica) =>
        now - replica.failedAt >= FRESH_MS &&
        !replica.breaker?.isOpen &&
        !isHung(replica, dependency, now) &&
        !call.tried?.includes(replica),
    )
  }

  #choose(dependency: Outlook, call: Need, now: number): R {
    // The probes of a dependency that is down rotate among all its replicas.
    if (dependency.isDown) return inTurn(this.#ready, now)
    let pool: readonly R[] = call.tried ? this.#fresh(dependency, call, now) : []
    if (pool.length === 0) {
      pool = prefer(this.#ready, (replica) => isFit(replica, dependency, call, now))
      if (call.tried) pool = prefer(pool, (replica) => !call.tried?.includes(replica))
    }
    pool = prefer(pool, (replica) => !replica.backup)
    return call.affinity ? strongest(pool, call.affinity) : inTurn(keepingUp(pool, now), now)
  }
}

/** Those that pass the test, or all if none does. */
function prefer<R>(pool: readonly R[], test: (replica: R) => boolean): readonly R[] {
  if (pool.every(test)) return pool
  const passed = pool.filter(test)
  return passed.length > 0 ? passed : pool
}

const isHung = (replica: Replica, dependency: Outlook, now: number) =>
  replica.pending > 0 && now - replica.silentSince > dependency.patienceMs

function isFit(replica: Replica, dependency: Outlook, call: Need, now: number): boolean {
  const { breaker } = replica
  if (!breaker?.isOpen) {
    // One long poll or upload looks like a hang too, so another request finds out, each time that the silence doubles.
    const dueAt = replica.lastSentAt + Math.max(FRESH_MS, replica.lastSentAt - replica.silentSince)
    // A suspicion is not enough to take a call away from its session.
    return !isHung(replica, dependency, now) || now >= dueAt || !!call.affinity
  }
  if (replica.pending > 0) return now >= breaker.nextProbeAt + OVERDUE_MS
  // A failed probe is lost if it cannot be repeated, so such requests probe only when no other has for a while.
  const repeatable = call.safety !== 'unsafe' && !call.tried
  const delay = repeatable ? 0 : Math.min(OVERDUE_MS, FRESH_MS + breaker.nextProbeAt - breaker.openedAt)
  return now >= breaker.nextProbeAt + delay
}

function keepingUp<R extends Replica>(pool: readonly R[], now: number): readonly R[] {
  let lightest = Infinity
  for (const replica of pool) lightest = Math.min(lightest, (replica.pending / replica.weight + 1) / replica.share(now))
  // Wide enough that chance does not upset the weights.
  return prefer(pool, (replica) => replica.pending / replica.weight / replica.share(now) <= 2 * lightest)
}

function strongest<R extends Replica>(pool: readonly R[], affinity: Affinity): R {
  const scores = pool.map(affinity)
  return pool[scores.indexOf(Math.max(...scores))] as R
}

/** Smooth weighted round robin: weights 2 and 1 give a, b, a. */
function inTurn<R extends Replica>(pool: readonly R[], now: number): R {
  let chosen = pool[0] as R
  let total = 0
  for (const replica of pool) {
    const weight = replica.weight * replica.share(now)
    replica.credit += weight
    total += weight
    if (replica.credit > chosen.credit) chosen = replica
  }
  chosen.credit -= total
  return chosen
}
