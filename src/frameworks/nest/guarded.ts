import { type NestInterceptor, UseInterceptors } from '@nestjs/common'
import { Guard, type Guarding, withSnapshot } from '../../guard/guard.ts'
import type { GuardOptions } from '../../guard/options.ts'
import { guardHook } from '../fastify/guard.ts'
import { guardMiddleware } from '../node/guard.ts'
import { interceptWith } from './platform.ts'

/**
 * Adds a second guard to a route or a controller: a shorter deadline, a minimum, or a limit of its own.
 *
 * @example
 * \@Get('report') \@Guarded({ minMs: 50, concurrency: 2 })
 * report() {}
 */
export function Guarded(options: GuardOptions): Guarding<MethodDecorator & ClassDecorator> {
  const core = new Guard(options)
  const guard = { node: guardMiddleware(core), fastify: guardHook(core) }
  const interceptor: NestInterceptor = { intercept: (context, next) => interceptWith(guard, context, next) }
  return withSnapshot(core, UseInterceptors(interceptor))
}
