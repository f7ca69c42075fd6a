import { systemClock } from '../../base/clock.ts'

const MAX_DRAIN_BYTES = 65_536
const MAX_DRAIN_MS = 1000

/** Frees a response that no one will read. A small one is drained, so that its connection can be used again. */
export async function discardResponse(response: Response): Promise<void> {
  let stopTimer = () => {}
  try {
    const reader = response.body?.getReader()
    if (!reader) return
    const cancel = () => reader.cancel().catch(() => {})
    stopTimer = systemClock.setTimer(cancel, MAX_DRAIN_MS, true)
    for (let bytes = Number(response.headers.get('content-length')) > MAX_DRAIN_BYTES ? Infinity : 0; ; ) {
      if (bytes > MAX_DRAIN_BYTES) return void cancel()
      const { done, value } = await reader.read()
      if (done) return
      bytes += value.length
    }
  } catch {
    // It broke by itself, which frees it too.
  } finally {
    stopTimer()
  }
}
