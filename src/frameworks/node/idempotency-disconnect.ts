import type { ServerResponse } from 'node:http'

/**
 * A disconnect cuts off a stream piped to the response and discards a body not yet read, yet the client's retry needs
 * the whole result. So the handler hears of it only when the returned function is called. The response's listeners from
 * before the handler hear at once.
 */
export function hideDisconnect(res: ServerResponse, onClosedByServer: () => void): () => void {
  const { emit, req } = res
  const { socket, destroy } = req
  const earlier = res.rawListeners('close') as (() => void)[]
  let hiding = true
  let closed = false
  let aborted: Error | undefined
  const showClosed = (value: boolean) => {
    for (const name of ['closed', 'destroyed'])
      Object.defineProperty(res, name, { value, writable: true, configurable: true })
  }

  // V8 makes a function that is written straight into a property in old space, which would keep the request there too.
  res.emit = emitAllButClose
  if (!req.readableEnded) req.destroy = destroyUnlessAborted

  function destroyUnlessAborted(error?: NodeJS.ErrnoException) {
    if (!hiding || !socket.destroyed || error?.code !== 'ECONNRESET') return destroy.call(req, error)
    aborted = error
    return req
  }

  function emitAllButClose(event: string, ...args: unknown[]) {
    if (event !== 'close' || !hiding) return emit.call(res, event, ...args)
    closed = true
    for (const listener of earlier.filter((each) => res.rawListeners('close').includes(each))) {
      res.off('close', listener)
      listener.call(res)
    }
    showClosed(false)
    // This is how Express ends a response whose handler throws halfway through it.
    if (req.httpVersionMajor === 1 && !socket.readableEnded && !socket.errored) onClosedByServer()
    return true
  }
  return () => {
    hiding = false
    if (aborted) req.destroy(aborted)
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
