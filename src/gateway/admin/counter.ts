import { type Clock, systemClock } from '../../base/clock.ts'
import type { PolicyEvent } from '../../engine/events.ts'
import { entryOf, resultOf } from '../../telemetry/counts.ts'
import type { CallStart, CallWatcher } from '../proxy/watcher.ts'
import type { Access } from '../server/handler.ts'
import type { Slowness } from './figures.ts'
import { countAccess, countAttempt, countEnd, countsOf, emptyTally, type Tally } from './tally.ts'
import { WaitingCalls } from './waiting.ts'

/** Counts one process's traffic for the admin port. */
export class Counter {
  readonly #clock: Clock
  readonly #waiting = new Map<string, WaitingCalls>()
  #tally = emptyTally()

  constructor(clock: Clock = systemClock) {
    this.#clock = clock
  }

  watch({ upstream, upload }: CallStart): CallWatcher {
    const waiting = entryOf(this.#waiting, upstream, () => new WaitingCalls())
    const wait = waiting.add(this.#clock.now(), upload)
    let attempts = 0
    countsOf(this.#tally, upstream).started++
    return {
      onAttempt: (server, headers) => {
        countAttempt(countsOf(this.#tally, upstream), server, attempts++ > 0)
        return headers
      },
      onEnd: (report) => {
        const counts = countsOf(this.#tally, upstream)
        countEnd(counts, report)
        waiting.remove(wait, this.#clock.now(), resultOf(report) === 'success', counts)
      },
    }
  }

  onEvent(event: PolicyEvent): void {
    if (event.type === 'breaker' && event.state === 'open' && !event.replica) {
      countsOf(this.#tally, event.name).breakerOpenings++
    }
  }

  onAccess(access: Access): void {
    countAccess(this.#tally, access)
  }

  /** Hands over what has been counted since the last time, so that a worker which dies takes no total with it. */
  take(): { tally: Tally; slowness: Map<string, Slowness> } {
    const tally = this.#tally
    const slowness = new Map<string, Slowness>()
    for (const [name, waiting] of this.#waiting) {
      slowness.set(name, { stuck: waiting.look(this.#clock.now(), countsOf(tally, name)), slowMs: waiting.slowMs })
    }
    this.#tally = emptyTally()
    return { tally, slowness }
  }
}
