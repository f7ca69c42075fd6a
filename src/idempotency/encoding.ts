import { promisify } from 'node:util'
import * as zlib from 'node:zlib'
import type { WholeResponse } from './reply.ts'

type Decoder = (body: Uint8Array, options: object, done: (error: Error | null, plain: Uint8Array) => void) => void

const MAX_DECODED_BYTES = 64 * 1024 * 1024
const DECODERS = new Map<string, Decoder | undefined>([
  ['gzip', zlib.gunzip],
  ['deflate', zlib.inflate],
  ['br', zlib.brotliDecompress],
  // Since Node 22.15.
  ['zstd', Reflect.get(zlib, 'zstdDecompress')],
])

/** RFC 9110 lets a client that names no coding be sent any. Those that name none, such as curl, decode none. */
function accepts(acceptEncoding: string, coding: string): boolean {
  const entries = acceptEncoding.toLowerCase().replace(/\s/g, '').split(',')
  const entryFor = (name: string) => entries.find((entry) => entry.split(';')[0] === name)
  const entry = entryFor(coding) ?? entryFor('*')
  return !!entry && !/;q=0(\.0*)?$/.test(entry)
}

/** A recorded response was compressed to suit its first request. A retry that cannot read that gets it decoded. */
export function inAcceptedEncoding(reply: WholeResponse, acceptEncoding = ''): WholeResponse | Promise<WholeResponse> {
  if (!reply.headers['content-encoding']) return reply
  // The tag and the digests are those of the compressed bytes.
  const { 'content-encoding': encoding, etag, 'content-digest': _, 'repr-digest': __, ...headers } = reply.headers
  const coding = `${encoding}`.toLowerCase()
  const decode = DECODERS.get(coding)
  if (!decode || accepts(acceptEncoding, coding)) return reply
  if (etag) headers.etag = `${etag}`.replace(/^"/, 'W/"')
  return promisify(decode)(reply.body, { maxOutputLength: MAX_DECODED_BYTES }).then(
    (body) => ({ status: reply.status, headers, body }),
    () => reply,
  )
}
