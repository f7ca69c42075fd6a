import type { OutgoingHttpHeaders, ServerResponse } from 'node:http'
import type { Exchange } from '../../idempotency/exchange.ts'
import type { ReplyHeaders } from '../../idempotency/record.ts'
import { mayHaveBody, type Reply } from '../../idempotency/reply.ts'
import { setHeaders } from './guard-headers.ts'

type Method = (...args: unknown[]) => unknown
const HELD_METHODS = ['writeHead', 'flushHeaders', 'write', 'end', 'destroy'] as const
type Methods = Record<(typeof HELD_METHODS)[number], Method>

export function toReplyHeaders(headers: Record<string, OutgoingHttpHeaders[string]>): ReplyHeaders {
  const copy: ReplyHeaders = {}
  for (const [name, value] of Object.entries(headers)) {
    if (value !== undefined && name[0] !== ':') copy[name] = Array.isArray(value) ? value.map(String) : `${value}`
  }
  return copy
}

export function sendReply(res: ServerResponse, { status, headers, body }: Reply): void {
  for (const [name, value] of Object.entries(headers)) res.setHeader(name, value)
  if (mayHaveBody(status) && !headers['transfer-encoding'] && !headers.trailer) {
    res.setHeader('content-length', body.length)
  }
  res.writeHead(status).end(body)
}

/**
 * Keeps what the handler writes from the client until it is recorded, while the response looks as if it had gone.
 * Returns a function to call if the handler throws.
 */
export function holdResponse(res: ServerResponse, exchange: Exchange, headersBefore: ReplyHeaders) {
  const methods = res as unknown as Methods
  const real = {} as Methods
  let chunks: Buffer[] = []
  let size = 0
  let begun = false
  let ended = false
  let holding = true
  const revealDisconnect = hideDisconnect(res, () => begun && fail())

  /** Middleware mounted after ours has wrapped our methods, and must not see the response a second time. */
  function letThrough(send: () => void) {
    const outermost = HELD_METHODS.map((name) => [name, methods[name]])
    holding = false
    Object.assign(res, real)
    try {
      send()
    } catch (error) {
      res.destroy(error as Error)
    }
    Object.assign(res, Object.fromEntries(outermost))
    chunks = []
    revealDisconnect()
  }

  function conclude(outcome: Promise<Reply>, status?: number) {
    begun = ended = true
    outcome.then((reply) =>
      letThrough(() => {
        for (const name of res.getHeaderNames()) res.removeHeader(name)
        const isOwn = reply.status === status
        if (!isOwn && res.req.httpVersionMajor === 1) res.statusMessage = ''
        sendReply(res, isOwn ? reply : { ...reply, headers: { ...headersBefore, ...reply.headers } })
      }),
    )
  }

  function fail(error?: unknown) {
    if (holding && !ended) conclude(exchange.fail(error))
  }

  function take(chunk: unknown, encoding: unknown) {
    const bytes = Buffer.from(chunk as string, typeof encoding === 'string' ? (encoding as BufferEncoding) : undefined)
    chunks.push(bytes)
    size += bytes.length
  }

  // Through the outermost method, as Node does, for middleware that sets headers at the last moment.
  const begin = () => begun || res.writeHead(res.statusCode)
  const callbackIn = (args: unknown[]) => args.find((arg) => typeof arg === 'function') as (() => void) | undefined

  const held: Methods = {
    writeHead(status, ...rest) {
      if (ended) return res
      res.statusCode = status as number
      if (typeof rest[0] === 'string') res.statusMessage = rest.shift() as string
      setHeaders(res, rest[0] ?? rest[1])
      begun = true
      return res
    },
    flushHeaders: begin,
    write(...args) {
      begin()
      if (!ended && size > exchange.maxResponseBytes) overflow()
      if (!holding && !ended) return real.write.apply(res, args)
      if (!ended) take(args[0], args[1])
      const callback = callbackIn(args)
      if (callback) process.nextTick(callback)
      return true
    },
    end(...args) {
      if (ended) return res
      if (args[0] && typeof args[0] !== 'function') take(args[0], args[1])
      begin()
      const callback = callbackIn(args)
      if (callback) res.once('finish', callback)
      const reply = { status: res.statusCode, headers: toReplyHeaders(res.getHeaders()), body: Buffer.concat(chunks) }
      const cutShort = mayHaveBody(reply.status) && Number(reply.headers['content-length']) > size
      if (cutShort) fail(new Error('A response ended before its Content-Length'))
      else conclude(exchange.finish(reply, headersBefore), reply.status)
      return res
    },
    destroy(error) {
      fail(error)
      return res
    },
  }

  function overflow() {
    const instead = exchange.overflow(res.statusCode)
    if (instead) return conclude(instead)
    letThrough(() => res.writeHead(res.statusCode).write(Buffer.concat(chunks)))
  }

  for (const name of HELD_METHODS) {
    real[name] = methods[name]
    methods[name] = (...args) => {
      // After a response of ours has replaced the handler's, the rest of the handler's goes nowhere.
      const isLate = ended && (name === 'write' || name === 'end')
      return holding || isLate ? held[name](...args) : real[name].apply(res, args)
    }
  }
  pretend(res, 'headersSent', () => holding && begun)
  pretend(res, 'writableEnded', () => holding && ended)
  return fail
}

function pretend(res: ServerResponse, name: 'headersSent' | 'writableEnded', seems: () => boolean): void {
  const get = () => seems() || Reflect.get(Object.getPrototypeOf(res), name, res)
  Object.defineProperty(res, name, { get, configurable: true })
}

/**
 * A stream piped to a closed response is cut off, yet the client's retry needs all of it. So the handler hears of a
 * disconnect only when the returned function is called. Listeners from before the handler hear at once.
 */
function hideDisconnect(res: ServerResponse, onClosedByServer: () => void): () => void {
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
