import type { OutgoingHttpHeaders, ServerResponse } from 'node:http'
import type { KeyedRequest } from '../../idempotency/keyed-request.ts'
import type { ReplyHeaders } from '../../idempotency/record.ts'
import { mayHaveBody, type WholeResponse } from '../../idempotency/reply.ts'
import { setHeaders } from './headers.ts'
import { hideDisconnect } from './idempotency-disconnect.ts'

type Method = (...args: unknown[]) => unknown
type Methods = Record<'writeHead' | 'flushHeaders' | 'write' | 'end' | 'destroy', Method>

export function toReplyHeaders(headers: Record<string, OutgoingHttpHeaders[string]>): ReplyHeaders {
  const copy: ReplyHeaders = {}
  for (const name in headers) {
    const value = headers[name]
    if (value !== undefined && name[0] !== ':') copy[name] = Array.isArray(value) ? value.map(String) : `${value}`
  }
  return copy
}

export function sendReply(res: ServerResponse, { status, headers, body }: WholeResponse): void {
  for (const name in headers) res.setHeader(name, headers[name] as string | string[])
  if (mayHaveBody(status) && !headers['transfer-encoding'] && !headers.trailer) {
    res.setHeader('content-length', body.length)
  }
  res.writeHead(status).end(body)
}

const HOLD = Symbol('stormless.hold')
type HeldResponse = ServerResponse & { [HOLD]: ResponseState }

interface ResponseState {
  holding: boolean
  begun: boolean
  ended: boolean
}

// Shared, because a getter made for each response gives each its own hidden class, which costs more than all the rest.
const pretend = (name: 'headersSent' | 'writableEnded', flag: keyof ResponseState): PropertyDescriptor => ({
  configurable: true,
  get(this: HeldResponse) {
    return (this[HOLD].holding && this[HOLD][flag]) || Reflect.get(Object.getPrototypeOf(this), name, this)
  },
})
const HEADERS_SENT = pretend('headersSent', 'begun')
const WRITABLE_ENDED = pretend('writableEnded', 'ended')

function methodsOf(res: ServerResponse): Methods {
  const { writeHead, flushHeaders, write, end, destroy } = res as unknown as Methods
  return { writeHead, flushHeaders, write, end, destroy }
}

function setMethods(res: ServerResponse, { writeHead, flushHeaders, write, end, destroy }: Methods): void {
  const methods = res as unknown as Methods
  methods.writeHead = writeHead
  methods.flushHeaders = flushHeaders
  methods.write = write
  methods.end = end
  methods.destroy = destroy
}

/**
 * Keeps what the handler writes from the client until it is recorded, while the response looks as if it had gone.
 * Returns a function to call if the handler throws, which says whether the error came in time to be the outcome.
 */
export function holdResponse(res: ServerResponse, exchange: KeyedRequest, headersBefore: ReplyHeaders) {
  const real = methodsOf(res)
  let chunks: Buffer[] = []
  let size = 0
  const hold: ResponseState = { holding: true, begun: false, ended: false }
  const revealDisconnect = hideDisconnect(res, () => hold.begun && fail())

  /** Middleware mounted after ours has wrapped our methods, and must not see the response a second time. */
  function letThrough(send: () => void) {
    const outermost = methodsOf(res)
    hold.holding = false
    setMethods(res, real)
    try {
      send()
    } catch (error) {
      res.destroy(error as Error)
    }
    setMethods(res, outermost)
    chunks = []
    revealDisconnect()
  }

  /** `status` is the handler's. An outcome with another is a response of ours, which takes none of its headers. */
  function conclude(outcome: Promise<WholeResponse>, status?: number) {
    hold.begun = hold.ended = true
    outcome.then((reply) =>
      letThrough(() => {
        if (reply.status === status) return sendReply(res, reply)
        for (const name of res.getHeaderNames()) res.removeHeader(name)
        if (res.req.httpVersionMajor === 1) res.statusMessage = ''
        sendReply(res, { ...reply, headers: { ...headersBefore, ...reply.headers } })
      }),
    )
  }

  function fail(error?: unknown): boolean {
    if (hold.ended) return false
    if (hold.holding) conclude(exchange.fail(error))
    else if (!res.writableEnded) res.destroy()
    return hold.ended
  }

  function take(chunk: unknown, encoding: unknown) {
    const bytes = Buffer.from(chunk as string, typeof encoding === 'string' ? (encoding as BufferEncoding) : undefined)
    chunks.push(bytes)
    size += bytes.length
  }

  // Through the outermost method, as Node does, for middleware that sets headers at the last moment.
  const begin = () => hold.begun || res.writeHead(res.statusCode)
  const callbackIn = (args: unknown[]) => args.find((arg) => typeof arg === 'function') as (() => void) | undefined

  const held: Methods = {
    writeHead(status, ...rest) {
      if (!hold.holding) return real.writeHead.call(res, status, ...rest)
      if (hold.ended) return res
      res.statusCode = status as number
      if (typeof rest[0] === 'string') res.statusMessage = rest.shift() as string
      setHeaders(res, rest[0] ?? rest[1])
      hold.begun = true
      return res
    },
    flushHeaders: () => (hold.holding ? begin() : real.flushHeaders.call(res)),
    write(...args) {
      begin()
      if (hold.holding && !hold.ended && size > exchange.maxResponseBytes) overflow()
      if (!hold.holding && !hold.ended) return real.write.apply(res, args)
      // After a response of ours has replaced the handler's, the rest of the handler's goes nowhere.
      if (!hold.ended) take(args[0], args[1])
      const callback = callbackIn(args)
      if (callback) process.nextTick(callback)
      return true
    },
    end(...args) {
      if (hold.ended) return res
      if (!hold.holding) return real.end.apply(res, args)
      if (args[0] && typeof args[0] !== 'function') take(args[0], args[1])
      begin()
      const callback = callbackIn(args)
      if (callback) res.once('finish', callback)
      const body = chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks)
      const reply = { status: res.statusCode, headers: toReplyHeaders(res.getHeaders()), body }
      const cutShort = mayHaveBody(reply.status) && Number(reply.headers['content-length']) > size
      if (cutShort) fail(new Error('A response ended before its Content-Length'))
      else conclude(exchange.finish(reply, headersBefore), reply.status)
      return res
    },
    destroy(error) {
      if (!hold.holding) return real.destroy.call(res, error)
      fail(error)
      return res
    },
  }

  function overflow() {
    const instead = exchange.overflow(res.statusCode)
    if (instead) return conclude(instead)
    letThrough(() => res.writeHead(res.statusCode).write(Buffer.concat(chunks)))
  }

  setMethods(res, held)
  ;(res as HeldResponse)[HOLD] = hold
  Object.defineProperty(res, 'headersSent', HEADERS_SENT)
  Object.defineProperty(res, 'writableEnded', WRITABLE_ENDED)
  return fail
}
