import type { ServerResponse } from 'node:http'

/**
 * A stream piped to a closed response is cut off, yet the client's retry needs all of it. So the handler hears of a
 * disconnect only when the returned function is called. Listeners from before the handler hear at once.
 */
export function hideDisconnect(res: ServerResponse, onClosedByServer: () => void): () => void {
  const { emit } = res
  const { socket } = res.req
  const earlier = res.rawListeners('close') as (() => void)[]
  let hiding = true
  let closed = false
  const showClosed = (value: boolean) => {
    for (const name of ['closed', 'destroyed'])
      Object.defineProperty(res, name, { value, writable: true, configurable: true })
  }

  res.emit = (event: string, ...args: unknown[]) => {
    if (event !== 'close' || !hiding) return emit.call(res, event, ...args)
    closed = true
    for (const listener of earlier.filter((each) => res.rawListeners('close').includes(each))) {
      res.off('close', listener)
      listener.call(res)
    }
    showClosed(false)
    // This is how Express ends a response whose handler throws halfway through it.
    if (res.req.httpVersionMajor === 1 && !socket.readableEnded && !socket.errored) onClosedByServer()
    return true
  }
  return () => {
    hiding = false
    if (!closed) return
    showClosed(true)
    process.nextTick(() => res.emit('close'))
  }
}

/** Whether running the handler would be of no use: somebody has answered, or the body went with the client. */
export const isOver = (res: ServerResponse): boolean => res.headersSent || res.req.socket.readable === false
