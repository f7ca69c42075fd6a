import type { IncomingMessage } from 'node:http'
import {
  type CallHandler,
  type DynamicModule,
  type ExecutionContext,
  type FactoryProvider,
  Inject,
  type ModuleMetadata,
  type NestInterceptor,
} from '@nestjs/common'
import { APP_INTERCEPTOR, HttpAdapterHost } from '@nestjs/core'
import { tap } from 'rxjs'
import { checkOptions, isObject, type Rule } from '../../base/check.ts'
import { RetryError } from '../../failures/retry-error.ts'
import { Guard, type GuardSnapshot } from '../../guard/guard.ts'
import type { GuardOptions } from '../../guard/options.ts'
import type { IdempotencyOptions } from '../../idempotency/key-checker.ts'
import { guardHook } from '../fastify/guard.ts'
import { guardMiddleware } from '../node/guard.ts'
import { handlerReturned } from '../node/request-scope.ts'
import { rawResponseOf } from './platform.ts'

// biome-ignore lint/suspicious/noExplicitAny: as in Nest, the request is Express's or Fastify's, with the user's additions.
export type IdempotentOptions<Request = any> = Partial<IdempotencyOptions<Request>>

export interface StormlessOptions {
  /** For the guard that stands before every route. */
  guard?: GuardOptions
  /** For every route that is marked `@Idempotent()`. */
  idempotency?: IdempotentOptions
}

export interface StormlessAsyncOptions
  extends Pick<ModuleMetadata, 'imports'>,
    Pick<FactoryProvider<StormlessOptions>, 'inject' | 'useFactory'> {}

// Nest prints it when it is missing, so it says what to import.
export const OPTIONS = 'StormlessModule.forRoot()'

const OBJECT: Rule = ['an object', isObject]

/**
 * Puts a guard before every route, and holds the options of `@Idempotent()`. Import it once, in the root module.
 *
 * @example
 * imports: [StormlessModule.forRoot({ guard: { deadlineMs: 2_000 }, idempotency: { store, scope: (req) => req.user.id } })]
 */
export class StormlessModule {
  readonly #guard: Guard
  readonly #host: HttpAdapterHost

  static forRoot(options: StormlessOptions = {}): DynamicModule {
    return StormlessModule.forRootAsync({ useFactory: () => options })
  }

  /** For options that come from other providers, such as a store on the application's pool. */
  static forRootAsync({ imports, inject, useFactory }: StormlessAsyncOptions): DynamicModule {
    const providers = [
      { provide: OPTIONS, inject, useFactory },
      { provide: APP_INTERCEPTOR, useValue: HANDLER_WATCH },
    ]
    return { module: StormlessModule, global: true, imports, providers, exports: [OPTIONS] }
  }

  constructor(options: StormlessOptions, host: HttpAdapterHost) {
    checkOptions(options, { guard: OBJECT, idempotency: OBJECT })
    this.#guard = new Guard(options.guard)
    this.#host = host
  }

  /** Nest calls this once CORS is in place, which the guard's refusals need, and before it adds any route. */
  configure(): void {
    const { httpAdapter } = this.#host
    if (httpAdapter.getType() === 'fastify') httpAdapter.getInstance().addHook('onRequest', guardHook(this.#guard))
    else httpAdapter.use(guardMiddleware(this.#guard))
  }

  /** Slots in use, requests queued, and retries that the budget could pay for. */
  snapshot(): GuardSnapshot {
    return this.#guard.snapshot()
  }
}
Inject(OPTIONS)(StormlessModule, undefined, 0)
Inject(HttpAdapterHost)(StormlessModule, undefined, 1)

const HANDLER_WATCH: NestInterceptor = {
  intercept(context: ExecutionContext, next: CallHandler) {
    if (context.getType() !== 'http') return next.handle()
    return next.handle().pipe(
      tap({
        // Nest believes an error's status only in the shape that http-errors gives it.
        error: (error) =>
          error instanceof RetryError && Object.assign(error, { status: error.statusCode, expose: false }),
        // When the client leaves, Nest drops a handler's Observable and never ends the response.
        unsubscribe: () => handlerReturned(rawResponseOf(context).req as IncomingMessage),
      }),
    )
  },
}
