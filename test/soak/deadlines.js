const TURN_MS = 10
const GRACE_TURNS = 25

/**
 * Tells `onLate` of each call that is still open 25 turns of a 10 ms timer after its deadline. Counting turns rather
 * than time means that a process which was starved or frozen is never blamed: it gets its turns when it runs again.
 * `onKind` hears of the first call of each kind.
 */
export function watchDeadlines(onLate, onKind = () => {}) {
  const open = new Map()
  const kinds = new Set()
  const timer = setInterval(() => {
    const now = performance.now()
    for (const [key, call] of open) {
      // Set a turn after the call began, so that it cannot be earlier than the deadline that the call itself keeps.
      call.deadline ??= now + call.limitMs
      if (call.hasEnded?.()) open.delete(key)
      else if (now > call.deadline && ++call.turnsOver === GRACE_TURNS)
        onLate(`${call.kind} ${call.name} outlived ${call.limitMs} ms`)
    }
  }, TURN_MS)
  return {
    /** It is open until `end(key)`, or until `hasEnded` says so. */
    begin(key, kind, name, limitMs, hasEnded) {
      if (!kinds.has(kind)) onKind(kind)
      kinds.add(kind)
      open.set(key, { kind, name, limitMs, hasEnded, turnsOver: 0 })
    },
    end: (key) => void open.delete(key),
    isIdle: () => open.size === 0,
    stop: () => clearInterval(timer),
  }
}
