import { type HeaderList, lowerName } from '../header-list.ts'

/** A final response's head, as it came. */
export interface RawHead {
  status: number
  reason: string
  readonly fields: HeaderList
  /** What `Content-Length` says, even if no body follows. */
  length: number | undefined
  /** The `Connection` header, in lower case. */
  connection: string
  /** If the response has ended already, with no body. */
  readonly trailers?: HeaderList
}

export interface Http1Head extends RawHead {
  chunked: boolean
  /** The connection can carry another response after this one. */
  persistent: boolean
}

export interface ParserListener {
  onHead(head: Http1Head): void
  /** The bytes are those given to `read`, so they are valid only as long as those are. */
  onBody(bytes: Buffer): void
}

type Stage = 'status' | 'fields' | 'sized' | 'until-close' | 'chunk-size' | 'chunk' | 'chunk-end' | 'trailers' | 'done'

/** Of a head, of trailers, or of the lines between two chunks. */
const MAX_LINES_BYTES = 64 * 1024
const STATUS_LINE = /^HTTP\/1\.\d [1-9]\d\d(?: [^\0\r]*)?$/
const FIELD = /^[\w!#$%&'*+.^`|~-]+:[^\0\r]*$/
/** nginx passes these on in a value. Node throws on them, and HTTP/2 clients reset the stream. */
const CONTROL = /[^\t -~\x80-\xff]/g
const LENGTH = /^(\d{1,15})(?:[ \t]*,[ \t]*\1)*$/
const CHUNK_SIZE = /^0*[\da-f]{1,13}[ \t]*(?:;[^\0\r]*)?$/i
const CLOSE = /(?:^|,)\s*close\s*(?:,|$)/

export const badResponse = (why: string) =>
  Object.assign(new Error(`The response is not valid HTTP: ${why}`), { code: 'ERR_BAD_RESPONSE' })

/**
 * Reads one HTTP/1 response (RFC 9112). undici and Node refuse answers that nginx serves, such as a repeated length.
 * Anything that leaves the body's end in doubt is still an error.
 */
export class ResponseParser {
  readonly trailers: HeaderList = []
  readonly #listener: ParserListener
  readonly #toHead: boolean
  #stage: Stage = 'status'
  #head!: Http1Head
  /** The start of a line whose end has not come. */
  #partial = ''
  #linesBytes = 0
  /** The response is HTTP/1.0. */
  #isOld = false
  /** Of the body or the chunk. */
  #left = 0

  /** `toHead`: the request was a HEAD. */
  constructor(listener: ParserListener, toHead: boolean) {
    this.#listener = listener
    this.#toHead = toHead
  }

  get done(): boolean {
    return this.#stage === 'done'
  }

  /** Only the end of the connection will end the body. */
  get awaitsClose(): boolean {
    return this.#stage === 'until-close'
  }

  /**
   * Returns how many bytes belong to the response, or throws. Chunks are joined in place, so `data` is changed, and
   * one read makes one piece of body however small they are.
   */
  read(data: Buffer, end: number): number {
    let at = 0
    let from = 0
    let to = 0
    while (at < end && this.#stage !== 'done') {
      const stage = this.#stage
      if (stage !== 'sized' && stage !== 'chunk' && stage !== 'until-close') {
        at = this.#readLines(data, at, end)
        continue
      }
      const count = Math.min(this.#left, end - at)
      if (from === to) from = to = at
      else data.copyWithin(to, at, at + count)
      to += count
      at += count
      this.#left -= count
      this.#linesBytes = 0
      if (this.#left === 0) this.#stage = stage === 'chunk' ? 'chunk-end' : 'done'
    }
    if (to > from) this.#listener.onBody(data.subarray(from, to))
    return at
  }

  /** Decoding is the cost, so it takes at once about as much as the lines will need. */
  #readLines(data: Buffer, at: number, end: number): number {
    const betweenChunks = this.#stage === 'chunk-end' || this.#stage === 'chunk-size'
    const text = data.toString('latin1', at, Math.min(end, at + (betweenChunks ? 12 : 1024)))
    let start = 0
    do {
      const newline = text.indexOf('\n', start)
      const next = newline < 0 ? text.length : newline + 1
      this.#linesBytes += next - start
      if (this.#linesBytes > MAX_LINES_BYTES) throw badResponse('its head or its trailers are over 64 KiB')
      const line = this.#partial + text.slice(start, newline < 0 ? next : newline)
      this.#partial = newline < 0 ? line : ''
      if (newline >= 0) this.#onLine(line.endsWith('\r') ? line.slice(0, -1) : line)
      else if (this.#stage === 'status' && !'HTTP/'.startsWith(line.slice(0, 5).trimEnd()))
        throw badResponse('it has no status line')
      start = next
    } while (start < text.length && this.#left === 0 && this.#stage !== 'done')
    return at + start
  }

  #onLine(line: string): void {
    switch (this.#stage) {
      case 'status':
        return this.#onStatus(line)
      case 'fields':
        return line ? this.#onField(line) : this.#onHeadEnd()
      case 'chunk-size':
        if (!CHUNK_SIZE.test(line)) throw badResponse('a chunk has no size')
        this.#left = Number.parseInt(line, 16)
        this.#stage = this.#left > 0 ? 'chunk' : 'trailers'
        return
      case 'chunk-end':
        if (line) throw badResponse('a chunk is longer than its size')
        this.#stage = 'chunk-size'
        return
      default:
        if (line) addField(this.trailers, line)
        else this.#stage = 'done'
    }
  }

  #onStatus(line: string): void {
    if (!line) return
    if (!STATUS_LINE.test(line)) throw badResponse('it has no status line')
    this.#head = {
      status: Number(line.slice(9, 12)),
      reason: line.slice(13),
      fields: [],
      length: undefined,
      chunked: false,
      connection: '',
      persistent: false,
    }
    this.#isOld = line[7] === '0'
    this.#stage = 'fields'
  }

  #onField(line: string): void {
    const head = this.#head
    const name = lowerName(addField(head.fields, line))
    const value = head.fields[head.fields.length - 1] as string
    if (name === 'content-length') {
      const length = Number.parseInt(value, 10)
      if (!LENGTH.test(value) || (head.length ?? length) !== length) throw badResponse('its length is in doubt')
      head.length = length
    } else if (name === 'transfer-encoding') {
      if (head.chunked || value.toLowerCase() !== 'chunked') throw badResponse('its transfer coding is not chunked')
      head.chunked = true
    } else if (name === 'connection') head.connection += (head.connection && ',') + value.toLowerCase()
  }

  #onHeadEnd(): void {
    const head = this.#head
    const { status, length, chunked, connection } = head
    if (status < 200 && status !== 101) {
      this.#stage = 'status'
      return
    }
    if (chunked && length !== undefined) throw badResponse('it has both a length and chunks')
    if (this.#toHead || status === 101 || status === 204 || status === 304 || length === 0) this.#stage = 'done'
    else if (chunked) this.#stage = 'chunk-size'
    else {
      this.#stage = length ? 'sized' : 'until-close'
      this.#left = length ?? Infinity
    }
    // After framing that it may not have, what follows could be taken for the next response.
    const isMisframed = status === 204 ? chunked || !!length : this.#isOld && chunked
    head.persistent = (!this.#isOld || connection.includes('keep-alive')) && !CLOSE.test(connection) && !isMisframed
    this.#linesBytes = 0
    this.#listener.onHead(head)
  }
}

const isSpace = (code: number) => code === 32 || code === 9

/** Returns its name. `trim` would also take a final 0xA0, which may be half of a UTF-8 character. */
function addField(fields: HeaderList, line: string): string {
  if (!FIELD.test(line)) throw badResponse('a header is malformed')
  const colon = line.indexOf(':')
  let from = colon + 1
  let to = line.length
  while (isSpace(line.charCodeAt(from))) from++
  while (to > from && isSpace(line.charCodeAt(to - 1))) to--
  const name = line.slice(0, colon)
  fields.push(name, line.slice(from, to).replace(CONTROL, ' '))
  return name
}
