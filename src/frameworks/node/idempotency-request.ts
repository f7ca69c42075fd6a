import type { IncomingMessage } from 'node:http'
import { IDEMPOTENCY_KEY } from '../../http/headers.ts'
import type { RequestFacts } from '../../idempotency/key-checker.ts'
import { canonicalJson } from '../../idempotency/record.ts'

export const keyHeaderOf = (req: IncomingMessage) => req.headers[IDEMPOTENCY_KEY] as string | undefined

/** `parsed` is what a body parser made of the body, if one has run. */
export function factsOf(req: IncomingMessage, url: string, parsed: unknown): RequestFacts {
  return {
    method: req.method as string,
    url,
    keyHeader: keyHeaderOf(req),
    contentType: req.headers['content-type'],
    acceptEncoding: req.headers['accept-encoding'],
    readBody(maxBytes) {
      const length = req.headers['content-length']
      if (Number(length) > maxBytes) return undefined
      if (length === '0' || (!length && !req.headers['transfer-encoding'] && req.httpVersionMajor === 1)) return ''
      if (!req.readableDidRead && !req.readableEnded) return peek(req, maxBytes)
      const body = parsedBody(req, parsed)
      return length || body.length <= maxBytes ? body : undefined
    },
  }
}

function parsedBody(req: IncomingMessage, parsed: unknown): Uint8Array | string {
  if (parsed instanceof Uint8Array || typeof parsed === 'string') return parsed
  if (!req.readableDidRead && parsed === undefined) return ''
  // A multipart parser keeps files elsewhere, and a request with another file would pass for a retry.
  if (parsed !== undefined && !/^multipart\//i.test(req.headers['content-type'] ?? '')) return canonicalJson(parsed)
  throw new Error('The request body was read before idempotency() could see it. Mount idempotency() before its reader.')
}

/** Copies the body as it arrives and consumes none of it, so whatever comes next finds the stream untouched. */
function peek(req: IncomingMessage, maxBytes: number): Promise<Uint8Array | undefined> {
  return new Promise((resolve) => {
    const { push } = req
    const chunks: Buffer[] = []
    let size = 0

    function stop() {
      req.push = push
      if (size <= maxBytes) return resolve(Buffer.concat(chunks))
      req.resume()
      resolve(undefined)
    }

    if (req.readableLength > 0) {
      const arrived = req.read()
      req.unshift(arrived)
      chunks.push(Buffer.from(arrived))
      size = arrived.length
    }
    if (req.complete || size > maxBytes) return stop()

    // If the client leaves first, this never settles. No key is claimed yet, and there is nobody to answer.
    req.push = pushAndCopy
    function pushAndCopy(chunk: Buffer | null) {
      push.call(req, chunk)
      if (chunk) {
        chunks.push(chunk)
        size += chunk.length
      }
      if (!chunk || size > maxBytes) stop()
      return true
    }
    req.read(0)
  })
}
