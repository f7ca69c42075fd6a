const TURN_MS = 10
const GRACE_TURNS = 25

/**
 * Tells `onLate` of each call that is still open 25 turns of a 10 ms timer after its deadline. Counting turns rather
 * than time means that a process which was starved or frozen is never blamed: it gets its turns when it runs again.
 */
export function watchDeadlines(onLate) {
  const open = new Map()
  const timer = setInterval(() => {
    const now = performance.now()
    for (const call of open.values()) {
      // Set a turn after the call began, so that it cannot be earlier than the deadline that the call itself keeps.
      call.deadline ??= now + call.limitMs
      if (now > call.deadline && ++call.turnsOver === GRACE_TURNS) onLate(`${call.name} outlived ${call.limitMs} ms`)
    }
  }, TURN_MS)
  return {
    begin: (key, name, limitMs) => void open.set(key, { name, limitMs, turnsOver: 0 }),
    end: (key) => void open.delete(key),
    isIdle: () => open.size === 0,
    stop: () => clearInterval(timer),
  }
}
