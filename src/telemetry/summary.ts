import type { BreakerEvent, BudgetEvent, CallReport } from '../engine/events.ts'
import { addCause, addUp, type CallCounts, countCall, countCauses, noCalls, withoutZeros } from './counts.ts'

export type Change = BreakerEvent | BudgetEvent

export interface LogLine {
  readonly level: 'info' | 'warn'
  readonly fields: Record<string, unknown>
  readonly message: string
}

export const replicaOf = (change: Change) => (change.type === 'breaker' ? change.replica : undefined)
export const subjectOf = (change: Change) => (replicaOf(change) ? `breaker of ${replicaOf(change)}` : change.type)
const isTrouble = ({ state }: Change) => state === 'open' || state === 'empty'
const listed = (counts: object) => Object.entries(counts).map((entry) => entry.join(': '))
export const counted = (count: number, noun: string) => `${count} ${noun}${count === 1 ? '' : 's'}`

export function changeLine(change: Change): LogLine {
  const { type, name, ...fields } = change
  return {
    level: isTrouble(change) ? 'warn' : 'info',
    fields: { event: type, dependency: name, ...fields },
    message: `${name}: ${subjectOf(change)} is ${change.state}`,
  }
}

/** What happened to one dependency in one interval. */
export class Summary {
  readonly name: string
  readonly counts: CallCounts = noCalls()
  #changesHeld = 0
  readonly #lastHeld = new Map<string, Change>()
  readonly #causes = new Map<string, number>()

  constructor(name: string) {
    this.name = name
  }

  get failed(): number {
    return this.counts.results['gave-up'] + this.counts.results.error
  }

  get isEventful(): boolean {
    return this.failed + this.counts.retries + this.counts.unknownWrites + this.#changesHeld > 0
  }

  addCall(call: CallReport): void {
    countCall(this.counts, call)
    countCauses(this.#causes, call)
  }

  /** Keeps a change that gets no line of its own, so that the log's last word on each breaker is still true. */
  hold(change: Change): void {
    this.#changesHeld++
    this.#lastHeld.set(subjectOf(change), change)
  }

  absorb(other: Summary): void {
    addUp(this.counts, other.counts)
    for (const [cause, count] of other.#causes) addCause(this.#causes, cause, count)
    this.#changesHeld += other.#changesHeld
  }

  line(intervalMs: number): LogLine {
    const { calls, attempts, retries, results, unknownWrites } = this.counts
    const reasons = withoutZeros(this.counts.reasons)
    const causes = Object.fromEntries(this.#causes)
    const states = Object.fromEntries([...this.#lastHeld].map(([subject, { state }]) => [subject, state]))
    const held = this.#changesHeld > 0 && { moreChanges: this.#changesHeld, states }
    const parts = [
      `${counted(calls, 'call')} in ${(intervalMs / 1000).toFixed(1)} s took ${counted(attempts, 'attempt')}`,
      results['gave-up'] > 0 && `${results['gave-up']} gave up (${listed(reasons).join(', ')})`,
      results.error > 0 && `${results.error} ended in an error`,
      results.cancelled > 0 && `${results.cancelled} cancelled`,
      unknownWrites > 0 && `${counted(unknownWrites, 'write')} may have taken effect`,
      this.#causes.size > 0 && `attempts failed with ${listed(causes).join(', ')}`,
      held && [counted(held.moreChanges, 'more state change'), ...listed(states)].join(', '),
    ]
    return {
      level: this.failed + unknownWrites > 0 || [...this.#lastHeld.values()].some(isTrouble) ? 'warn' : 'info',
      fields: {
        event: 'summary',
        dependency: this.name,
        intervalMs: Math.round(intervalMs),
        ...{ calls, attempts, retries, results, reasons, unknownWrites, causes },
        ...held,
      },
      message: `${this.name}: ${parts.filter(Boolean).join('; ')}`,
    }
  }
}
