import type { ServerInterceptor } from '@grpc/grpc-js'
import { Guard, type Guarding, withSnapshot } from '../../guard/guard.ts'
import type { GuardOptions } from '../../guard/options.ts'
import { GuardedCall } from './guarded-call.ts'

/**
 * Makes a grpc-js server a safe link in a chain: it passes deadlines on, keeps retries to one layer, and can limit
 * concurrency.
 *
 * @example
 * const server = new grpc.Server({ interceptors: [guardInterceptor({ concurrency: 20 })] })
 */
export function guardInterceptor(options?: GuardOptions): Guarding<ServerInterceptor> {
  if (Object(options).requestDeserialize) {
    throw new TypeError('`guardInterceptor` was given a call. Call it first, and list what guardInterceptor() returns')
  }
  const core = new Guard(options)
  return withSnapshot<ServerInterceptor>(core, (method, call) => new GuardedCall(core, method, call))
}
