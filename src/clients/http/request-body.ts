import { randomId } from '../../base/platform.ts'
import { wasRead } from './platform.ts'
import { copyBytes, ReplayStream, type UploadObserver } from './replay-stream.ts'

export type Body = NonNullable<RequestInit['body']> | AsyncIterable<Uint8Array | string>

// Bun and Deno do not say whether a web stream has been read, so we remember those that we took.
const taken = new WeakSet<object>()

const notABody = (text: string) =>
  new TypeError(`The body would be sent as the text "${text}". Give a string, bytes, a stream or the global FormData`)

/** The body in a form that gives the same bytes on every attempt, whatever the caller does with it afterwards. */
export function freezeBody(body: Body, maxReplayBytes: number): BodyInit | ReplayStream {
  if (typeof body === 'string') return body
  if (body instanceof ArrayBuffer || ArrayBuffer.isView(body)) return copyBytes(body)
  if (body instanceof URLSearchParams) return new URLSearchParams(body)
  // By tag, since undici and node-fetch have classes of their own.
  const tag = Object.prototype.toString.call(body)
  if (tag === '[object FormData]' && Symbol.iterator in body) return multipart(body as FormData)
  if (!(Symbol.asyncIterator in Object(body))) {
    if (/^\[object (?!Blob|File)/.test(String(body))) throw notABody(tag)
    return body as Blob
  }
  if (taken.has(body) || wasRead(body)) throw new TypeError('The stream given as the body has already been read')
  if (body instanceof ReadableStream) taken.add(body)
  return new ReplayStream(body as AsyncIterable<string>, maxReplayBytes)
}

const LARGE_BLOB_BYTES = 1 << 20

/** A file or a form may take long to send. Node's clients read a Blob by its `stream`, which shows that it moves. */
export function withProgress<T>(body: T, attempt: UploadObserver): T | Blob {
  if (!(body instanceof Blob) || body.size < LARGE_BLOB_BYTES) return body
  const stream = () =>
    body.stream().pipeThrough(
      new TransformStream({
        transform(chunk, next) {
          attempt.noteProgress()
          next.enqueue(chunk)
        },
      }),
    )
  return Object.assign(body.slice(0, body.size, body.type), { stream })
}

/** A prebuilt request's body: its stream if it was made from one, or else its bytes, which keep their Content-Length. */
export function takeBody(request: Request): Promise<ArrayBuffer> | ReadableStream<Uint8Array> {
  if (request.bodyUsed) throw new TypeError('The body of this Request has already been used')
  try {
    // The standard's one way to tell the two apart: a no-cors request refuses a body made from a stream.
    return new Request(request, { method: 'POST', mode: 'no-cors', cache: 'default', signal: null })
      .arrayBuffer()
      .then(checkWhole)
  } catch {
    return request.body as ReadableStream<Uint8Array>
  }
}

/** axios builds its requests with the form-data package, of which a `Request` keeps only the name. */
function checkWhole(bytes: ArrayBuffer): ArrayBuffer {
  const name = '[object FormData]'
  if (bytes.byteLength === name.length && new TextDecoder().decode(bytes) === name) throw notABody(name)
  return bytes
}

const withCrlf = (text: string) => text.replace(/\r\n?|\n/g, '\r\n')
const quoted = (text: string) => `"${text.replace(/["\r\n]/g, encodeURIComponent)}"`

/** fetch draws a new boundary each time it encodes a form. A Blob of the parts fixes one, and reads no file into memory. */
function multipart(form: FormData): Blob {
  const boundary = `stormless-${randomId()}`
  const parts: BlobPart[] = []
  for (const [name, value] of form) {
    const head = `--${boundary}\r\nContent-Disposition: form-data; name=${quoted(withCrlf(name))}`
    if (typeof value === 'string') parts.push(`${head}\r\n\r\n${withCrlf(value)}\r\n`)
    else {
      const type = value.type || 'application/octet-stream'
      parts.push(`${head}; filename=${quoted(value.name)}\r\nContent-Type: ${type}\r\n\r\n`, value, '\r\n')
    }
  }
  return new Blob([...parts, `--${boundary}--\r\n`], { type: `multipart/form-data; boundary=${boundary}` })
}
