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

  // V8 makes a function that is written straight into a property in old space, which would keep the request there too.
  res.emit = emitAllButClose
  function emitAllButClose(event: string, ...args: unknown[]) {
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
export function isOver(res: ServerResponse): boolean {
  // Not `readable`, which on HTTP/2 turns false once the body has been read.
  const { socket } = res.req
  return res.headersSent || socket.destroyed || socket.readableEnded
}
