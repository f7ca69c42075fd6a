import { randomId } from '../../base/platform.ts'
import { currentScope } from '../../scope/context.ts'
import { CLIENT_RULES, type ClientControls, type ClientOptions, HttpClient } from '../http/client.ts'
import type { AwsArguments, AwsContext, AwsHandler } from './aws-types.ts'
import { AwsWork } from './aws-work.ts'
import { findInFlight, watchRequests } from './in-flight.ts'

export interface AwsOptions extends Omit<ClientOptions, 'idempotent' | 'idempotencyKey' | 'maxReplayBytes'> {
  /**
   * By default every command is retried, as the SDK does. `false` keeps to the rules of HTTP for commands that write:
   * a POST goes again only if it never left. `true` declares that an enclosing layer may repeat them too.
   */
  idempotent?: boolean
}

/** The SDK's `Pluggable`, in a form that fits every service's client. */
export interface AwsPlugin extends ClientControls {
  applyToStack(stack: { add(middleware: never, options: never): void }): void
}

const { idempotencyKey, maxReplayBytes, ...AWS_RULES } = CLIENT_RULES

/**
 * Replaces an AWS client's own retries. Each attempt is signed afresh.
 *
 * @example
 * s3.middlewareStack.use(retryPlugin({ deadlineMs: 5_000 }))
 */
export function retryPlugin(options: AwsOptions = {}): AwsPlugin {
  const client = new HttpClient(options, AWS_RULES)
  const { idempotent } = options
  watchRequests()

  const retry = (next: AwsHandler, context: AwsContext) => (args: AwsArguments) => {
    // Presigning runs the same stack without a command, and sends nothing.
    if (!args.middlewareStack) return next(args)
    args.request.headers['amz-sdk-invocation-id'] = randomId()
    return new Promise((resolve, reject) => {
      new AwsWork(client, idempotent, context, next, args, resolve, reject).start(currentScope())
    })
  }
  // After signing, since proxies on the way rewrite these headers.
  const announce = (next: AwsHandler) => (args: AwsArguments) => {
    const { headers } = args.request
    findInFlight((name) => headers[name])?.announce(headers)
    return next(args)
  }

  return {
    ...client.controls,
    applyToStack(stack) {
      const add = stack.add.bind(stack) as (middleware: unknown, options: object) => void
      add(retry, {
        name: 'retryMiddleware',
        tags: ['RETRY'],
        step: 'finalizeRequest',
        priority: 'high',
        override: true,
      })
      add(announce, { name: 'stormlessHeaders', step: 'deserialize', priority: 'low', override: true })
    },
  }
}
