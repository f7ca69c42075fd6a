import type { KeyedRun, KeyHandle } from './machine.ts'
import type { KeySettings } from './options.ts'
import type { ReplyHeaders, Result } from './record.ts'
import { asFinal, problem, toResult, type WholeResponse } from './reply.ts'

/** An HTTP request that holds its key. An adapter runs the handler and reports, once, how it ended. */
export class KeyedRequest {
  readonly handle: KeyHandle
  readonly maxResponseBytes: number
  readonly run: KeyedRun
  readonly #settings: KeySettings

  constructor(settings: KeySettings, run: KeyedRun) {
    this.#settings = settings
    this.run = run
    this.handle = run.handle
    this.maxResponseBytes = settings.maxResponseBytes
  }

  /** Records the handler's response, and resolves to the one to send: a success only if it is true. */
  async finish(reply: WholeResponse, setBefore?: ReplyHeaders, error?: unknown): Promise<WholeResponse> {
    const { status } = reply
    const failed = this.#isFailure(status)
    const kept = this.run.keeps(failed)
    const fits = reply.body.length <= this.maxResponseBytes
    const result: Result = fits ? toResult(reply, setBefore) : { kind: 'not-kept', status }
    const ending = await this.run.settle(result, failed, error)
    if (ending !== 'done') return problem(ending)
    return kept ? asFinal(reply) : reply
  }

  /** The handler threw, or broke off its response. */
  fail(error?: unknown): Promise<WholeResponse> {
    if (error) this.#settings.onError(error)
    return this.finish(problem(this.#settings.transaction ? 'rolled-back' : 'failed'), undefined, error)
  }

  /** The response goes on past the cap. It streams unrecorded, unless this returns one to send in its place. */
  overflow(status: number): Promise<WholeResponse> | undefined {
    if (this.#settings.transaction) {
      // It could be neither held until the commit nor sent before it.
      return this.fail(
        new Error(`A response streamed from a transaction passed maxResponseBytes, so it was rolled back`),
      )
    }
    this.run.settle({ kind: 'not-kept', status }, this.#isFailure(status))
    return undefined
  }

  // Frameworks turn a thrown error into a 4xx as readily as a 5xx, and half of a handler's writes must not commit.
  #isFailure(status: number): boolean {
    return status >= (this.#settings.transaction ? 400 : 500)
  }
}
