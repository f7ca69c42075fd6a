import type { Socket } from 'node:net'
import type { Readable } from 'node:stream'
import { giveBack, JOINED_BYTES } from '../blocks.ts'
import { findHeader, type HeaderList } from '../header-list.ts'
import { INVALID_REQUEST } from '../proxy/transport.ts'

export interface OutgoingRequest {
  readonly method: string
  /** With its query. */
  readonly path: string
  /** With `host` first, and with `content-length` if the body's is known. */
  readonly headers: HeaderList
  readonly body?: Buffer | Readable
  /** The protocol to ask for. */
  readonly upgrade?: string
}

const NOT_IN_PATH = /[^!-~\x80-\xff]/
const NOT_IN_VALUE = /[^\t -~\x80-\xff]/
/** Some servers answer 411 to these if they state no length, even with no body. */
const EXPECTS_BODY = new Set(['POST', 'PUT', 'PATCH', 'QUERY', 'PROPFIND', 'PROPPATCH'])

export const invalidRequest = () => Object.assign(new Error('The request is not valid HTTP'), { code: INVALID_REQUEST })

/** No character in it could be read as the end of a line or of the path. */
export function isSendable({ path, headers }: OutgoingRequest): boolean {
  for (let index = 1; index < headers.length; index += 2) if (NOT_IN_VALUE.test(headers[index] as string)) return false
  return !NOT_IN_PATH.test(path)
}

/** Nothing, unless it is sendable. */
export function formatRequestHead(request: OutgoingRequest, isLast: boolean): string | undefined {
  const { method, path, headers, body, upgrade } = request
  if (!isSendable(request)) return undefined
  let head = `${method} ${path} HTTP/1.1\r\n`
  for (let index = 0; index < headers.length; index += 2) head += `${headers[index]}: ${headers[index + 1]}\r\n`
  if (isChunked(request)) head += 'transfer-encoding: chunked\r\n'
  else if (!body && EXPECTS_BODY.has(method)) head += 'content-length: 0\r\n'
  if (upgrade) return `${head}connection: upgrade\r\nupgrade: ${upgrade}\r\n\r\n`
  return head + (isLast ? 'connection: close\r\n\r\n' : 'connection: keep-alive\r\n\r\n')
}

const isChunked = ({ body, headers }: OutgoingRequest) => !!body && findHeader(headers, 'content-length') === undefined

/** Calls back once all of it has been given to the socket. Destroying a streamed body stops it short. */
export function writeRequest(socket: Socket, head: string, request: OutgoingRequest, onWritten: () => void): void {
  const { body } = request
  if (!body || (Buffer.isBuffer(body) && body.length <= JOINED_BYTES && !isChunked(request))) {
    socket.write(body ? head + body.toString('latin1') : head, 'latin1')
    return onWritten()
  }

  const chunked = isChunked(request)
  const write = (chunk: Buffer) => {
    if (!chunked || chunk.length === 0) return socket.write(chunk, giveBack(chunk, socket))
    socket.cork()
    socket.write(`${chunk.length.toString(16)}\r\n`, 'latin1')
    socket.write(chunk)
    socket.write('\r\n', 'latin1')
    socket.uncork()
    return !socket.writableNeedDrain
  }
  const end = () => {
    if (chunked) socket.write('0\r\n\r\n', 'latin1')
    onWritten()
  }
  if (Buffer.isBuffer(body)) {
    socket.cork()
    socket.write(head, 'latin1')
    write(body)
    socket.uncork()
    return end()
  }
  socket.write(head, 'latin1')
  const resume = () => body.resume()
  socket.on('drain', resume)
  body.on('data', (chunk: Buffer) => write(chunk) || body.pause())
  body.on('end', () => {
    socket.off('drain', resume)
    end()
  })
}
