import { Metadata, ServerInterceptingCall, type ServerInterceptingCallInterface, status } from '@grpc/grpc-js'
import type { Clock } from '../../base/clock.ts'
import { asHttpHeaders, invitesRetry } from '../../failures/advice.ts'
import { httpStatusOf } from '../../failures/grpc-status.ts'
import type { HeaderReader } from '../../failures/retry-after.ts'
import type { Guard } from '../../guard/guard.ts'
import { RequestScope } from '../../guard/request-scope.ts'
import { PREVIOUS_ATTEMPTS, readerOf } from '../../http/grpc-metadata.ts'
import { grpcCodeOf, withPushback, writeGrpcVerdict } from '../../http/grpc-trailers.ts'
import { OVERLOADED, REQUEST_ATTEMPT } from '../../http/headers.ts'
import { GRPC_TIMEOUT } from '../../http/incoming.ts'
import type { ProblemResponse } from '../../http/problem.ts'
import { scopes } from '../../scope/context.ts'

type NextServerCall = ServerInterceptingCallInterface
type HandlerListener = Parameters<NextServerCall['start']>[0]
type HandlerStatus = Parameters<NextServerCall['sendStatus']>[0]

interface MethodShape {
  readonly path: string
  readonly requestStream: boolean
  readonly responseStream: boolean
}

/** Where a call keeps its one scope, however many guards it meets. */
const SCOPE = Symbol('stormless.scope')

class GrpcRequestScope extends RequestScope {
  readonly #path: string

  constructor(clock: Clock, path: string, own: HeaderReader, deadline: number) {
    super(clock, 'POST', (name) => {
      // grpc-js has taken this one out of the metadata.
      if (name === GRPC_TIMEOUT) return deadline < Infinity ? `${Math.max(0, deadline - Date.now())}m` : undefined
      return name === REQUEST_ATTEMPT && own(PREVIOUS_ATTEMPTS) ? '2' : own(name)
    })
    this.#path = path
    // grpc-js reports a caller's leaving whether or not it is asked to.
    this.watch()
  }

  override get path(): string {
    return this.#path
  }
}

/** One incoming call, between the network and its handler. */
export class GuardedCall extends ServerInterceptingCall {
  readonly #guard: Guard
  readonly #method: MethodShape
  readonly #next: NextServerCall
  #scope: RequestScope | undefined
  #isHandled = false

  constructor(guard: Guard, method: MethodShape, next: NextServerCall) {
    super(next)
    this.#guard = guard
    this.#method = method
    this.#next = next
  }

  override start(listener: HandlerListener): void {
    this.#next.start({
      // Nothing more is read from the caller until the handler's side has been given this.
      onReceiveMetadata: (metadata: Metadata & { [SCOPE]?: RequestScope }) => {
        const { clock } = this.#guard.settings
        metadata[SCOPE] ??= new GrpcRequestScope(
          clock,
          this.#method.path,
          readerOf(metadata),
          +this.#next.getDeadline(),
        )
        const scope = metadata[SCOPE]
        this.#scope = scope
        this.#guard.enter(scope, {
          admit: () => {
            this.#isHandled = this.#method.requestStream
            scopes.run(scope, () => listener.onReceiveMetadata(metadata))
          },
          refuse: (answer) => this.#refuse(answer),
        })
      },
      onReceiveMessage: (message) => scopes.run(this.#scope, () => listener.onReceiveMessage(message)),
      onReceiveHalfClose: () => {
        this.#isHandled = true
        scopes.run(this.#scope, () => listener.onReceiveHalfClose())
      },
      // It is called at the end of every call.
      onCancel: () => {
        if (this.#scope?.closed === false) this.#onCallerLeft(this.#scope)
        scopes.run(this.#scope, () => listener.onCancel())
      },
    })
  }

  override sendMetadata(metadata: Metadata): void {
    // A unary handler may send its headers early, and can still fail after them.
    if (this.#method.responseStream) this.#beginAnswer()
    this.#next.sendMetadata(metadata)
  }

  override sendMessage(message: unknown, callback: () => void): void {
    this.#beginAnswer()
    this.#next.sendMessage(message, callback)
  }

  override sendStatus(ending: HandlerStatus): void {
    const scope = this.#scope
    const mayBeRetried = scope && ending.code !== status.OK && invitesRetry(httpStatusOf(ending.code))
    if (!mayBeRetried) this.#beginAnswer()
    this.#next.sendStatus(mayBeRetried ? explain(scope, ending) : ending)
  }

  #beginAnswer(): void {
    if (this.#scope?.closed !== false) return
    this.#scope.respond(200)
    this.#scope.finish()
  }

  #onCallerLeft(scope: RequestScope): void {
    scope.disconnect()
    if (!this.#isHandled) scope.finish()
    // grpc-js destroys the handler's stream, so no status will come from it.
    else if (this.#method.requestStream || this.#method.responseStream) scope.expectSilence()
  }

  #refuse({ status: httpStatus, headers, body }: ProblemResponse): void {
    const { 'content-type': _, ...advice } = headers
    const metadata = Metadata.fromHttp2Headers(advice)
    this.sendStatus({ code: grpcCodeOf(httpStatus), details: JSON.parse(body).detail, metadata })
  }
}

/** Adds the verdict to a failure, and ends its scope. */
function explain(scope: RequestScope, { code, details, metadata: own }: HandlerStatus): HandlerStatus {
  const trailer = readerOf(own)
  const httpStatus = httpStatusOf(code)
  const amended = scope.respond(httpStatus, asHttpHeaders(trailer))
  scope.finish()
  const added = amended ? withPushback(amended.headers, trailer) : writeGrpcVerdict(scope.verdict, trailer)
  const metadata = own?.clone() ?? new Metadata()
  for (const [name, value] of Object.entries(added)) metadata.set(name, value)
  // Handlers pass on the errors of their own calls, trailers and all. This one would say that nothing was done here.
  if (scope.hasWritten) metadata.remove(OVERLOADED)
  return { code: amended && amended.status !== httpStatus ? grpcCodeOf(amended.status) : code, details, metadata }
}
