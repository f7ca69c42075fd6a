import { type Cancellable, unwatchAbort, watchAbort } from '../../base/abort.ts'
import { isObject } from '../../base/check.ts'
import type { Clock } from '../../base/clock.ts'
import { Timer } from '../../base/timer.ts'
import type { CallEnd } from '../../engine/work.ts'
import { type Deadlines, DeadlineTimer } from '../http/body-timers.ts'
import { mayStillBeRead } from './platform.ts'

/** What has to live for as long as a body can be read. */
export interface Download {
  readonly controller: AbortController
  /** A `Request` passes its caller's abort on only while it is alive. */
  readonly input: unknown
  readonly signal: AbortSignal | undefined
}

const downloads = new WeakMap<ReadableStream, Download>()
const unreachable = /* @__PURE__ */ new FinalizationRegistry<BodyWatch>((watch) => watch.stop())

/**
 * Holds the body weakly: many are never read, and a long-lived signal must not keep them. It lives until the body is
 * collected, so it must keep nothing that could lead back to the body, such as the signal's listeners or a scope.
 */
class BodyWatch implements Cancellable {
  readonly #body: WeakRef<ReadableStream>
  readonly #signal: WeakRef<AbortSignal> | undefined
  readonly #deadline = new DeadlineTimer()

  constructor(body: ReadableStream, download: Download) {
    const { signal } = download
    this.#body = new WeakRef(body)
    this.#signal = signal && new WeakRef(signal)
    downloads.set(body, download)
    unreachable.register(body, this)
    if (signal) watchAbort(signal, this)
  }

  cutAt(deadlines: Deadlines, clock: Clock): void {
    this.#deadline.start(clock, deadlines, (error) => this.cancel(error))
  }

  stop(): void {
    this.#deadline.stop()
    const signal = this.#signal?.deref()
    if (signal) unwatchAbort(signal, this)
  }

  cancel(reason: unknown): void {
    this.stop()
    const body = this.#body.deref()
    if (body && mayStillBeRead(body)) downloads.get(body)?.controller.abort(reason)
  }
}

/** After its call has settled, a body still answers to the caller's signal and to any deadline that the user set. */
export function watchBody(response: Response, download: Download, end: CallEnd, clock: Clock): void {
  const { signal, controller } = download
  const { parent, bodyDeadline } = end
  if (!signal && bodyDeadline === Infinity && !parent) return
  const { body } = response
  // A mock's body may be a string, which cannot be held weakly.
  if (!isObject(body)) return
  // A listener has aborted it while the call was settling.
  if (signal?.aborted) return controller.abort(signal.reason)
  // Most bodies have been read by the next turn of the event loop, and so never cost a weak reference or a real timer.
  const untilNextTurn = {
    cancel(reason: unknown) {
      if (mayStillBeRead(body)) controller.abort(reason)
    },
    onDue() {
      const isOpen = mayStillBeRead(body) && !signal?.aborted
      if (isOpen) new BodyWatch(body, download).cutAt({ parent, bodyDeadline }, clock)
      if (signal) unwatchAbort(signal, untilNextTurn)
    },
  }
  if (signal) watchAbort(signal, untilNextTurn)
  const now = clock.now()
  new Timer(untilNextTurn).set(clock, now, now)
}
