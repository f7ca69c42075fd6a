import { randomUUID } from 'node:crypto'
import type { StoredIdempotency } from '../../config/types.ts'
import { IDEMPOTENCY_KEY, IDEMPOTENT_REPLAYED, NOT_STARTED, SHOULD_RETRY } from '../../http/headers.ts'
import { KeyChecker } from '../../idempotency/key-checker.ts'
import { KeyedRequest } from '../../idempotency/keyed-request.ts'
import type { ReplyHeaders } from '../../idempotency/record.ts'
import { problem, type WholeResponse } from '../../idempotency/reply.ts'
import type { Store } from '../../idempotency/store.ts'
import { type HeaderList, lowerName, withoutHeaders } from '../header-list.ts'
import { NO_GRPC_KEYS, type Problem } from '../problem.ts'
import type { Head } from '../routing/response-headers.ts'
import type { Reply } from '../server/reply.ts'
import type { Exchange } from './exchange.ts'
import { forward } from './forward.ts'
import type { Recipient, Source } from './recipient.ts'

// Credentials change and routes get renamed, and neither may turn a retry into a new request. So all keys share one
// scope, and the caller is part of what must be the same. Part of the stored format.
const SCOPE = 'stormless gateway'

/** Stands before `forward` on a route whose keys the gateway keeps. Keyed requests are in `busy` until recorded. */
export function keyedProxy(config: StoredIdempotency, store: Store, busy: Set<Promise<void>>) {
  const { store: _url, allowLoss: _allowLoss, caller, ...options } = config
  const checker = new KeyChecker({ ...options, store, scope: () => SCOPE })
  const callerHeaders = caller.toSorted()

  async function keyed(exchange: Exchange, keyHeader: string | undefined) {
    const { request, reply, upload } = exchange
    // A record has no place for trailers, and would take a failed call for a success.
    if (request.isGrpc) return reply.fail(NO_GRPC_KEYS)
    const credentials = callerHeaders.map((name) => request.header(name))
    if (keyHeader !== undefined && !credentials.every(Boolean)) return send(reply, problem('caller-missing'), false)

    const entered = await checker.enter(undefined, {
      method: request.method,
      url: request.target,
      keyHeader,
      contentType: request.header('content-type') ?? undefined,
      acceptEncoding: request.header('accept-encoding') ?? undefined,
      alsoSame: [request.hostname, credentials],
      readBody: (maxBytes) => (upload ? new Promise((resolve) => upload.gather(maxBytes, resolve)) : ''),
    })
    if (!(entered instanceof KeyedRequest)) return send(reply, entered, IDEMPOTENT_REPLAYED in entered.headers)

    const recorded = new Promise<void>((done) => {
      const answer = new KeyedAnswer(entered, reply, done)
      forward(exchange, answer, answer.nonce)
    })
    busy.add(recorded)
    await recorded
    busy.delete(recorded)
  }

  return (exchange: Exchange): void => {
    const keyHeader = exchange.request.header(IDEMPOTENCY_KEY) ?? undefined
    if (checker.appliesTo(exchange.request.method, keyHeader))
      keyed(exchange, keyHeader).then(() => exchange.upload?.release())
    else forward(exchange)
  }
}

/** Takes the upstream's answer, whether or not the client still waits, and passes it on once it is recorded. */
class KeyedAnswer implements Recipient {
  source: Source | undefined
  readonly nonce = randomUUID()
  readonly #keyed: KeyedRequest
  readonly #reply: Reply
  readonly #done: () => void
  #head: Head | undefined
  #chunks: Buffer[] = []
  #size = 0
  #streaming = false

  constructor(keyed: KeyedRequest, reply: Reply, done: () => void) {
    this.#keyed = keyed
    this.#reply = reply
    this.#done = done
  }

  begin(head: Head): void {
    this.#head = head
  }

  write(chunk: Buffer): boolean {
    if (!this.#streaming && this.#size > this.#keyed.maxResponseBytes) this.#startStreaming(this.#head as Head)
    if (this.#streaming) return this.#reply.write(chunk)
    this.#chunks.push(chunk)
    this.#size += chunk.length
    return true
  }

  async end(trailers?: HeaderList): Promise<void> {
    if (this.#streaming) return this.#reply.end(trailers)
    const { status, headers } = this.#head as Head
    const { [NOT_STARTED]: proof, ...others } = byName(headers)
    // The upstream's guard turned it away, so nothing has happened and a retry may run.
    if (status >= 500 && proof?.[0] === this.nonce) this.#keyed.handle.release()
    const answer = { status, headers: others, body: Buffer.concat(this.#chunks) }
    send(this.#reply, await this.#keyed.finish(answer), true)
    this.#done()
  }

  /** The gateway's own errors say nothing of what the upstream did, so none is ever recorded. */
  async fail(failure: Problem): Promise<void> {
    const { run } = this.#keyed
    if (!this.#streaming) await (failure.outcome === 'not-sent' ? run.cancel() : run.abandon())
    this.#reply.fail(failure)
    this.#done()
  }

  /** A retry is welcome: it will get the answer that is on its way. */
  overdue(timeout: Problem): void {
    this.#reply.fail({ ...timeout, headers: withoutHeaders(timeout.headers ?? [], (name) => name === SHOULD_RETRY) })
  }

  #startStreaming(head: Head): void {
    this.#streaming = true
    this.#keyed.overflow(head.status)
    this.#done()
    if (this.#reply.isOver) return this.source?.cancel()
    this.#reply.source = this.source
    this.#reply.begin(head)
    for (const chunk of this.#chunks.splice(0)) this.#reply.write(chunk)
  }
}

function byName(list: HeaderList): ReplyHeaders {
  const headers = new Map<string, string[]>()
  for (let index = 0; index < list.length; index += 2) {
    const name = lowerName(list[index] as string)
    headers.set(name, [...(headers.get(name) ?? []), list[index + 1] as string])
  }
  return Object.fromEntries(headers)
}

function send(reply: Reply, { status, headers, body }: WholeResponse, fromUpstream: boolean): void {
  const list = Object.entries(headers).flatMap(([name, values]) => [values].flat().flatMap((value) => [name, value]))
  reply.send(status, list, Buffer.from(body.buffer, body.byteOffset, body.length), fromUpstream)
}
