import 'reflect-metadata'
import { Controller, Module, Req, Res } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import { ExpressAdapter } from '@nestjs/platform-express'
import { FastifyAdapter } from '@nestjs/platform-fastify'
import { onTestFinished } from 'vitest'

export const NEST_PLATFORMS = { Express: ExpressAdapter, Fastify: FastifyAdapter }

/**
 * A Nest application that is ready but not listening. Each route is its decorators, top first, and then its handler,
 * which gets the platform's request and response. `setUp` does what a `main.ts` would.
 */
export async function nestApp(platform: string, { routes, setUp, options, ...metadata }) {
  class Routes {}
  for (const [name, route] of routes.entries()) {
    const descriptor = { value: route.at(-1) }
    Object.defineProperty(Routes.prototype, name, descriptor)
    Req()(Routes.prototype, `${name}`, 0)
    Res({ passthrough: true })(Routes.prototype, `${name}`, 1)
    Reflect.decorate(route.slice(0, -1), Routes.prototype, `${name}`, descriptor)
  }
  class App {}
  Controller()(Routes)
  Module({ controllers: [Routes], ...metadata })(App)
  const adapter = new NEST_PLATFORMS[platform]()
  const app = await NestFactory.create(App, adapter, { logger: false, abortOnError: false, ...options })
  onTestFinished(() => {
    app.getHttpServer().closeAllConnections()
    return app.close()
  })
  setUp?.(app)
  await app.init()
  await adapter.getInstance().ready?.()
  return app
}

/** Sets a header on each response, from before the guard. `headersFor` gets the response of node:http. */
export function setEarly(app, headersFor): void {
  const instance = app.getHttpAdapter().getInstance()
  if (instance.addHook)
    instance.addHook('onRequest', async (_request, reply) => void reply.headers(headersFor(reply.raw)))
  else app.use((_req, res, next) => next(void res.set(headersFor(res))))
}

/** Sets the status and headers in the way that both platforms understand. */
export function setHead(response, status, headers = {}): void {
  response.status(status)
  for (const [name, value] of Object.entries(headers)) response.header(name, value)
}
