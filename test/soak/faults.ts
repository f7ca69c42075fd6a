import { setTimeout as sleep } from 'node:timers/promises'
import { PROCESSES } from './chain.ts'

export const pick = (random, choices) => choices[Math.floor(random() * choices.length)]

/** Each lasts `ms`. During an outage, the ledger fails every call. */
const FAULTS = {
  async kill({ chain }, name, ms) {
    await chain.kill(name)
    await sleep(ms)
    await chain.start(name)
  },
  async freeze({ chain }, name, ms) {
    chain.signal(name, 'SIGSTOP')
    await sleep(ms)
    chain.signal(name, 'SIGCONT')
  },
  async reset({ chain }, name) {
    chain.resetConnections(name)
  },
  async outage({ traffic }, _name, ms) {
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
    const name = kind === 'kill' ? victim : pick(random, PROCESSES)
    return { kind, name, atMs: (slot + random() / 2) * slotMs, forMs: (random() * slotMs) / 2 }
  })
}

/** One after another, so that a slow restart delays the next fault rather than meeting it. */
export async function playFaults(faults, target) {
  const startedAt = performance.now()
  for (const { kind, name, atMs, forMs } of faults) {
    await sleep(Math.max(0, startedAt + atMs - performance.now()))
    await FAULTS[kind](target, name, forMs)
  }
}
