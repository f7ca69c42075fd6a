import { finished, PassThrough, pipeline, type Readable } from 'node:stream'
import type { AxiosError, AxiosResponse, InternalAxiosRequestConfig } from 'axios'
import type { RetryOn } from '../../engine/options.ts'
import { type HttpAnswer, SMALL_BODY_BYTES } from '../http/answer.ts'
import { askAboutStream, drain, ignore } from '../http/node-body.ts'

/** A response from axios, with a stream for its body. */
export class AxiosAnswer implements HttpAnswer {
  readonly status: number
  readonly response: AxiosResponse
  readonly body: Readable
  /** What axios rejected with, if `validateStatus` did not accept it. */
  readonly rejection: AxiosError | undefined

  constructor(response: AxiosResponse<Readable>, rejection?: AxiosError) {
    this.status = response.status
    this.response = response
    // A failure is kept through the wait for the next attempt, and Node frees a socket only once its body has been read.
    if (response.status >= 400) {
      response.data = pipeline(response.data, new PassThrough({ highWaterMark: SMALL_BODY_BYTES }), ignore)
    }
    // It may break before anyone reads it. Its reader still finds out.
    this.body = response.data.on('error', ignore)
    this.rejection = rejection
  }

  readonly header = (name: string): string | undefined => this.response.headers[name]?.toString()

  ask(retryOn: RetryOn) {
    const { status, statusText, headers, request, config } = this.response
    const url = request?.res?.responseUrl ?? config.url ?? ''
    return askAboutStream(retryOn, { status, statusText, headers, url }, this.body)
  }

  setHeader(name: string, value: string): void {
    this.response.headers[name] = value
  }

  discard(): void {
    drain(this.body)
  }
}

/** Reads a body into the form that axios's own adapter gives for this request. */
export function readBody(
  body: Readable,
  { responseType, responseEncoding }: InternalAxiosRequestConfig,
  done: (error: Error | undefined, data?: Buffer | string) => void,
): void {
  const chunks: Buffer[] = []
  body.on('data', (chunk: Buffer) => chunks.push(chunk))
  finished(body, { writable: false }, (error) => {
    if (error) return done(error)
    let data: Buffer | string
    try {
      data = chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks)
      if (responseType !== 'arraybuffer') data = decode(data, (responseEncoding ?? 'utf8') as BufferEncoding)
    } catch (tooLarge) {
      return done(tooLarge as Error)
    }
    done(undefined, data)
  })
}

function decode(bytes: Buffer, encoding: BufferEncoding): string {
  const text = bytes.toString(encoding)
  return encoding === 'utf8' && text.charCodeAt(0) === 0xfeff ? text.slice(1) : text
}
