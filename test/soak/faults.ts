import { setTimeout as sleep } from 'node:timers/promises'
import { HOPS } from './chain.ts'

export const pick = (random, choices) => choices[Math.floor(random() * choices.length)]

/** Each lasts `ms`. During an outage, stock answers 503 to everything. */
const FAULTS = {
  async kill({ chain }, hop, ms) {
    await chain.kill(hop)
    await sleep(ms)
    await chain.start(hop)
  },
  async freeze({ chain }, hop, ms) {
    chain.signal(hop, 'SIGSTOP')
    await sleep(ms)
    chain.signal(hop, 'SIGCONT')
  },
  async reset({ chain }, hop) {
    chain.resetConnections(hop)
  },
  async outage({ traffic }, _hop, ms) {
    traffic.isOutage = true
    await sleep(ms)
    traffic.isOutage = false
  },
}

/** One fault of each kind in a random order, each in the first half of its own quarter of the round. */
export function planFaults(random, roundMs, victim) {
  const kinds = Object.keys(FAULTS)
  const slotMs = roundMs / kinds.length
  return Array.from(kinds).map((_, slot) => {
    const [kind] = kinds.splice(Math.floor(random() * kinds.length), 1)
    const hop = kind === 'kill' ? victim : pick(random, HOPS)
    return { kind, hop, atMs: (slot + random() / 2) * slotMs, forMs: (random() * slotMs) / 2 }
  })
}

/** One after another, so that a slow restart delays the next fault rather than meeting it. */
export async function playFaults(faults, target) {
  const startedAt = performance.now()
  for (const { kind, hop, atMs, forMs } of faults) {
    await sleep(Math.max(0, startedAt + atMs - performance.now()))
    await FAULTS[kind](target, hop, forMs)
  }
}
