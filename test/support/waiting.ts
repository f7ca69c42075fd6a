import { vi } from 'vitest'

/** For `vi.waitFor` and `expect.poll`, on a machine that may be slow. */
export const EVENTUALLY = { timeout: 30_000, interval: 5 }

/** Waits for something that has no event. */
export const until = (check) => vi.waitFor(check, EVENTUALLY)

/** A promise with its `resolve` on it, to hold work at a chosen point. */
export function latch() {
  let open: (value?: unknown) => void
  const opened = new Promise((resolve) => {
    open = resolve
  })
  return Object.assign(opened, { open })
}
