import { systemClock } from '../../base/clock.ts'
import { MAX_DRAIN_MS, SMALL_BODY_BYTES } from '../http/answer.ts'

/** Frees a response that no one will read. A small one is drained, so that its connection can be used again. */
export async function discardResponse(response: Response): Promise<void> {
  let stopTimer = () => {}
  try {
    const reader = response.body?.getReader()
    if (!reader) return
    const cancel = () => reader.cancel().catch(() => {})
    stopTimer = systemClock.setTimer(cancel, MAX_DRAIN_MS, true)
    for (let bytes = Number(response.headers.get('content-length')) > SMALL_BODY_BYTES ? Infinity : 0; ; ) {
      if (bytes > SMALL_BODY_BYTES) return void cancel()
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
