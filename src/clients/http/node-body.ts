// Bodies that are Node's streams, for the clients that run only there.
import { finished, PassThrough, pipeline, type Readable } from 'node:stream'
import { systemClock } from '../../base/clock.ts'
import type { RetryOn } from '../../engine/options.ts'
import type { CallEnd } from '../../engine/work.ts'
import { askWithCopy, MAX_DRAIN_MS, SMALL_BODY_BYTES } from './answer.ts'
import { type Cut, DeadlineTimer, IdleTimer } from './body-timers.ts'
import type { HttpClient } from './client.ts'
import { toHeaders } from './header-record.ts'
import { ReplayStream } from './replay-stream.ts'

export const ignore = () => {}

export const isStream = (body: unknown): body is Readable => typeof (body as Readable | null)?.pipe === 'function'

/** Through a pipeline, which also takes old streams such as form-data's, and keeps an early error for the reader. */
export function replayOf(stream: Readable, maxBytes: number): ReplayStream {
  if (stream.readableDidRead) throw new TypeError('The stream given as the body has already been read')
  return new ReplayStream(pipeline(stream, new PassThrough(), ignore), maxBytes)
}

/** Frees a body that no one will read. A small one is drained, so that its connection can be used again. */
export function drain(body: Readable): void {
  let bytes = 0
  const stopTimer = systemClock.setTimer(() => body.destroy(), MAX_DRAIN_MS, true)
  finished(body, stopTimer)
  body.resume().on('data', ({ length }: Buffer) => {
    bytes += length
    if (bytes > SMALL_BODY_BYTES) body.destroy()
  })
}

/** The start of a body, which is left to be read again. */
function peek(body: Readable): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const look = () => {
      const bytes: Buffer | null = body.read(SMALL_BODY_BYTES + 1)
      if (!bytes) return
      stop()
      body.off('readable', look).unshift(bytes)
      resolve(Buffer.from(bytes))
    }
    const stop = finished(body, (error) => (error ? reject(error) : resolve(Buffer.alloc(0))))
    body.on('readable', look)
  })
}

interface NodeResponse {
  readonly status: number
  readonly statusText: string
  readonly headers: object
  readonly url: string
}

/** `retryOn` is given a standard `Response`, whichever client it serves. */
export function askAboutStream(retryOn: RetryOn, response: NodeResponse, body: Readable) {
  return askWithCopy(retryOn, { ...response, headers: toHeaders(response.headers) }, () => peek(body))
}

/** Holds a body to the user's deadline and to `idleMs`. Returns a function that stops doing so. */
export function limitBody(body: Readable, client: HttpClient, end: CallEnd, idleMs = client.idleMs): () => void {
  const { clock } = client.settings
  const cut: Cut = (error) => void body.on('error', ignore).destroy(error)
  const deadline = new DeadlineTimer().start(clock, end, cut)
  if (!idleMs) return () => deadline.stop()
  const idle = new IdleTimer(clock, idleMs, (error) => body.readableLength > 0 || cut(error))
  idle.restart()
  // Unlike `on`, this does not start the flow.
  body.prependListener('data', () => idle.restart())
  return () => {
    deadline.stop()
    idle.stop()
  }
}
