import type { ClientRequest } from 'node:http'
import { finished } from 'node:stream'
import type { Attempt, CallEnd } from '../../engine/work.ts'
import { NO_HEADERS } from '../../failures/advice.ts'
import { type Reason, TIMED_OUT } from '../../scope/failure.ts'
import type { Scope } from '../../scope/scope.ts'
import type { HttpAnswer } from '../http/answer.ts'
import { IdleTimer } from '../http/body-timers.ts'
import type { HttpClient, RequestTraits } from '../http/client.ts'
import { copyHeaders, toHeaders } from '../http/header-record.ts'
import { HttpWork } from '../http/http-work.ts'
import { isStream, limitBody } from '../http/node-body.ts'
import type { AwsArguments, AwsContext, AwsHandler, AwsResponse, AwsResult } from './aws-types.ts'
import { addInFlight } from './in-flight.ts'

/** Most services send every command as a POST, so its name is what tells a read. */
const READS = /^(Batch|Transact)?(Get|List|Describe|Head|Query|Scan|Search|Lookup)(?![a-z])/

/** A minute longer than a Lambda may run. */
const MAX_SILENCE_MS = 960_000

interface AwsAnswer extends HttpAnswer {
  readonly result?: AwsResult
}

function answerOf(response: AwsResponse, result: AwsResult | undefined, error?: unknown): AwsAnswer {
  const { statusCode: status, headers, body } = response
  return {
    status,
    header: (name) => headers[name],
    result,
    error,
    ask: (retryOn) => retryOn(error),
    setHeader: (name, value) => Reflect.set(headers, name, value),
    discard: () => isStream(body) && body.destroy(),
  }
}

function factsOf(client: HttpClient, idempotent: boolean | undefined, command: string, { request }: AwsArguments) {
  const { method, protocol, hostname, port } = request
  const origin = `${protocol}//${hostname}${port ? `:${port}` : ''}`
  const facts = client.describe(method, origin, NO_HEADERS, { idempotent: idempotent || READS.test(command) })
  // Like a write with a key that we made up: this call may repeat it, and the code around it may not.
  return facts.safety === 'safe' || idempotent === false
    ? facts
    : ({ ...facts, safety: 'keyed' } satisfies RequestTraits)
}

/** One command. An error that carries the service's answer counts as that answer, and comes back as it is. */
export class AwsWork extends HttpWork<AwsAnswer> {
  readonly wantsReport = true
  readonly #next: AwsHandler
  readonly #args: AwsArguments
  readonly #signal: AbortSignal | undefined
  readonly #resolve: (result: AwsResult) => void
  readonly #reject: (error: unknown) => void
  #edited: Headers | undefined
  #request: ClientRequest | undefined

  constructor(
    client: HttpClient,
    idempotent: boolean | undefined,
    context: AwsContext,
    next: AwsHandler,
    args: AwsArguments,
    resolve: (result: AwsResult) => void,
    reject: (error: unknown) => void,
  ) {
    super(client, factsOf(client, idempotent, context.commandName ?? '', args))
    this.#next = next
    this.#args = args
    this.#signal = context.__smithy_context?.abortSignal
    this.#resolve = resolve
    this.#reject = reject
  }

  /** As in the SDK, a stream is sent once. */
  override get obstacle(): Reason | undefined {
    const { body } = this.#args.request
    return isStream(body) || body instanceof ReadableStream ? 'unsafe' : undefined
  }

  get headers(): Headers {
    this.#edited ??= toHeaders(this.#args.request.headers)
    return this.#edited
  }

  start(parent: Scope | undefined): void {
    // The SDK's own older signal is no EventTarget. Its requests still heed it.
    this.createCall(parent).start(this.#signal instanceof EventTarget ? this.#signal : undefined)
  }

  protected transmit(attempt: Attempt<AwsAnswer>): void {
    const { deadlineIsDefault, attemptTimeoutMs, attempts } = this.client.settings
    const { headers } = this.#args.request
    const patience = deadlineIsDefault && attemptTimeoutMs === Infinity ? this.#bePatient(attempt) : undefined
    this.#request = undefined
    if (this.#edited) copyHeaders(this.#edited, headers)
    headers['amz-sdk-request'] = `attempt=${attempt.number}; max=${Math.min(Math.max(attempts, attempt.number), 999)}`
    const forget = addInFlight((name) => headers[name], {
      announce: (signed) =>
        this.writeHeaders(attempt, (name, value) => Reflect.set(signed, name, value), true, attempt.remainingMs),
      onRequest: (request) => {
        if (attempt.abandoned) queueMicrotask(() => request.destroy())
        else this.#request = request
      },
    })
    this.#next(this.#args)
      .finally(() => {
        forget()
        patience?.stop()
      })
      .then(
        (result) => this.onAnswer(attempt, answerOf(result.response, result)),
        (error) => {
          const response: AwsResponse | undefined = error?.$response
          if (response && response.statusCode >= 300) this.onAnswer(attempt, answerOf(response, undefined, error))
          else this.onError(attempt, error)
        },
      )
      .catch((bug) => attempt.fail(bug))
  }

  /** A long poll, a Lambda or a large upload takes longer than a deadline that no one chose. Only silence ends it. */
  #bePatient(attempt: Attempt<AwsAnswer>): IdleTimer {
    const { body } = this.#args.request
    const idle = new IdleTimer(this.client.settings.clock, MAX_SILENCE_MS, (error) => {
      if (attempt.abandoned) return
      this.abandon()
      attempt.fail(error, TIMED_OUT)
    })
    attempt.pause()
    idle.restart()
    if (isStream(body)) body.prependListener('data', () => idle.restart())
    return idle
  }

  override abandon(): void {
    this.#request?.destroy()
  }

  protected deliver({ result, error }: AwsAnswer, end: CallEnd): void {
    if (!result) return this.fail(error, end)
    const { body } = result.response
    if (isStream(body) && !body.readableEnded) finished(body, limitBody(body, this.client, end))
    countAttempts(result.output, end)
    this.#resolve(result)
  }

  protected fail(error: unknown, end: CallEnd): void {
    // The SDK rejects with an `AbortError` whatever the signal's reason was.
    if (this.#signal?.aborted && error === this.#signal.reason) {
      return this.#reject(Object.assign(new Error('Request aborted', { cause: error }), { name: 'AbortError' }))
    }
    if (error && typeof error === 'object') countAttempts(error, end)
    this.#reject(error)
  }
}

function countAttempts(target: { $metadata?: object }, end: CallEnd): void {
  const { attempts, waitedMs } = end.report()
  Reflect.set(target, '$metadata', { ...target.$metadata, attempts, totalRetryDelay: Math.round(waitedMs) })
}
