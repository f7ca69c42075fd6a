// Nest runs on Express or on Fastify. Whichever it is, the work is done by that framework's own middleware.
import type { ServerResponse } from 'node:http'
import { finished } from 'node:stream'
import type { CallHandler, ExecutionContext } from '@nestjs/common'
import { Observable } from 'rxjs'

type PlatformMiddleware = (request: never, response: never, next: () => void) => unknown

/** One piece of middleware, in both forms. */
export interface ForEachPlatform {
  readonly node: PlatformMiddleware
  readonly fastify: PlatformMiddleware
}

/** Fastify's request and reply keep those of node:http in `raw`. Express's are those of node:http. */
export function rawResponseOf(context: ExecutionContext): ServerResponse {
  const response = context.switchToHttp().getResponse()
  return response.raw ?? response
}

/** Runs middleware as an interceptor, which comes after Nest's guards. It may answer in the handler's place. */
export function interceptWith(middleware: ForEachPlatform, context: ExecutionContext, next: CallHandler) {
  if (context.getType() !== 'http') return next.handle()
  const [request, response] = context.getArgs<[never, never]>()
  const raw = rawResponseOf(context)

  return new Observable((subscriber) => {
    // Interceptors around this one must still see an end, or they would never give back what they hold.
    const stopWatching = finished(raw, () => {
      if (raw.writableEnded) ignoreAnswers(response)
      subscriber.next(undefined)
      subscriber.complete()
    })
    middleware[raw === response ? 'node' : 'fastify'](request, response, () => {
      stopWatching()
      if (!subscriber.closed) next.handle().subscribe(subscriber)
    })
  })
}

/** Nest has no way to be told that an interceptor has answered, and goes on to answer again. */
function ignoreAnswers(response: Record<string, unknown>): void {
  for (const name of ['setHeader', 'removeHeader', 'send', 'end', 'render', 'view']) response[name] = () => response
}
