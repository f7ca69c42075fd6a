import type { ServerResponse } from 'node:http'
import { type CallHandler, type ExecutionContext, Inject, type NestInterceptor, UseInterceptors } from '@nestjs/common'
import type { IdempotencyOptions } from '../../idempotency/key-checker.ts'
import { idempotency as forFastify } from '../fastify/idempotency.ts'
import { idempotency as forNode } from '../node/idempotency.ts'
import { type IdempotentOptions, OPTIONS, type StormlessOptions } from './module.ts'
import { type ForEachPlatform, interceptWith, rawResponseOf } from './platform.ts'

/**
 * Runs a route once for each `Idempotency-Key`, and replays its response to retries. Keys are checked after Nest's
 * guards, so `scope` sees the user that they found. `options` override those of `StormlessModule`.
 *
 * @example
 * \@Post('charges') \@UseGuards(AuthGuard) \@Idempotent()
 * charge(\@Body() payment: Payment) {}
 */
export function Idempotent(options?: IdempotentOptions): MethodDecorator {
  class IdempotentInterceptor implements NestInterceptor {
    readonly #keys: ForEachPlatform

    constructor({ idempotency }: StormlessOptions) {
      const merged = { ...idempotency, ...options } as IdempotencyOptions<unknown>
      this.#keys = { node: forNode(merged), fastify: forFastify(merged) }
    }

    intercept(context: ExecutionContext, next: CallHandler) {
      function handle() {
        if (context.switchToHttp().getRequest()?.idempotency) hideClosedSocket(rawResponseOf(context))
        return next.handle()
      }
      return interceptWith(this.#keys, context, { handle })
    }
  }
  Inject(OPTIONS)(IdempotentInterceptor, undefined, 0)
  return UseInterceptors(IdempotentInterceptor)
}

/**
 * Nest drops a handler's Observable or stream when the socket closes, and the client's retry needs the whole result.
 * A keyed response hides a disconnect until it is recorded, so Nest gets a socket that closes when the response does.
 */
function hideClosedSocket(res: ServerResponse): void {
  const { socket } = res.req
  res.req.socket = new Proxy(socket, {
    get(_, name) {
      const value = name === 'destroyed' ? res.destroyed : Reflect.get(socket, name)
      if (typeof value !== 'function') return value
      return (...args: unknown[]) => Reflect.apply(value, args[0] === 'close' ? res : socket, args)
    },
  })
}
