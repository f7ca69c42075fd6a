// One way to describe a guarded service, so that one suite can run on every framework.
import { createServer, type Server } from 'node:http'
import { Readable } from 'node:stream'
import { json as readJson } from 'node:stream/consumers'
import { createAdaptorServer } from '@hono/node-server'
import { All, StreamableFile } from '@nestjs/common'
import express5 from 'express'
import express4 from 'express4'
import fastify from 'fastify'
import { Hono } from 'hono'
import Koa from 'koa'
import { guard as fastifyGuard } from '../../src/fastify.ts'
import { guard as honoGuard } from '../../src/hono.ts'
import { Guarded, StormlessModule } from '../../src/nest.ts'
import { type GuardOptions, guard as nodeGuard } from '../../src/node.ts'
import { guard as webGuard } from '../../src/web.ts'
import { serve } from './http.ts'
import { forKoa } from './koa.ts'
import { NEST_PLATFORMS, nestApp, setEarly, setHead } from './nest.ts'

export interface Reply {
  status?: number
  headers?: Record<string, string>
  body?: string | Readable
}

export type Handler = (request: { path: string; json: unknown }) => Reply | undefined | Promise<Reply | undefined>

/** `guards` are the application's and then the route's. Every response allows CORS, from before the guard. */
type Build = (guards, handler: Handler) => Server | Promise<Server>

const CORS = ['access-control-allow-origin', '*'] as const

function send(res, { status = 200, headers, body = 'ok' }: Reply = {}) {
  res.writeHead(status, headers)
  if (typeof body === 'string') res.end(body)
  else body.pipe(res)
}

const plain: Build = (guards, handler) =>
  createServer((req, res) => {
    const handle = async (text: string) => send(res, await handler({ path: req.url, json: text && JSON.parse(text) }))
    const readThenHandle = () =>
      new Promise((resolve) => {
        let text = ''
        req.on('data', (chunk) => (text += chunk)).on('end', () => resolve(handle(text)))
      })
    res.setHeader(...CORS)
    guards.reduceRight((next, guard) => () => guard(req, res, next), readThenHandle)()
  })

const onExpress =
  (express): Build =>
  ([outer, ...inner], handler) => {
    const app = express().set('env', 'test')
    app.use((_req, res, next) => res.setHeader(...CORS) && next(), outer, express.json())
    app.all(/./, ...inner, async (req, res, next) => {
      const work = async () => send(res, await handler({ path: req.url, json: req.body }))
      // Express 4 does not look at a handler's promise.
      return express === express4 ? work().catch(next) : work()
    })
    return createServer(app)
  }

const onFastify: Build = async ([outer, ...inner], handler) => {
  const app = fastify()
  app.addHook('onRequest', async (_request, reply) => void reply.header(...CORS))
  app.addHook('onRequest', outer)
  app.all('*', { onRequest: inner }, async (request, reply) => {
    const { status = 200, headers = {}, body = 'ok' } = (await handler({ path: request.url, json: request.body })) ?? {}
    return reply.code(status).headers(headers).send(body)
  })
  await app.ready()
  return app.server
}

async function respond(request: Request, handler: Handler) {
  const json = request.method === 'POST' ? await request.json() : undefined
  const { status = 200, headers, body = 'ok' } = (await handler({ path: new URL(request.url).pathname, json })) ?? {}
  return new Response(typeof body === 'string' ? body : (Readable.toWeb(body) as never), { status, headers })
}

const onHono: Build = ([outer, ...inner], handler) => {
  const app = new Hono()
  app.use((c, next) => {
    c.res.headers.set(...CORS)
    return next()
  }, outer)
  app.all('*', ...(inner as []), (c) => respond(c.req.raw, handler))
  return createAdaptorServer({ fetch: app.fetch, overrideGlobalObjects: false }) as Server
}

/** The handler is given the Request alone, as on a runtime that has no node:http beneath it. */
const onWeb: Build = (guards, handler) => {
  const inner = (request: Request) => respond(request, handler)
  const guarded = guards.reduceRight((next, guard) => guard(next), inner)
  async function fetch(request: Request) {
    const response = await guarded(request)
    response.headers.set(...CORS)
    return response
  }
  return createAdaptorServer({ fetch, overrideGlobalObjects: false }) as Server
}

const onKoa: Build = (guards, handler) => {
  const app = Object.assign(new Koa(), { silent: true }).use((ctx, next) => next(ctx.set(...CORS)))
  for (const guard of guards) app.use(forKoa(guard))
  app.use(async (ctx) => {
    const json = ctx.method === 'POST' ? await readJson(ctx.req) : undefined
    const { status = 200, headers = {}, body = 'ok' } = (await handler({ path: ctx.path, json })) ?? {}
    Object.assign(ctx, { status, body }).set(headers)
  })
  return createServer(app.callback())
}

const onNest = (platform: string) => ({
  name: `Nest on ${platform}`,
  async serve(options: GuardOptions, handler: Handler, route?: GuardOptions) {
    const inner = route ? [Guarded(route)] : []
    async function handle(request, response) {
      const { status = 200, headers, body = 'ok' } = (await handler({ path: request.url, json: request.body })) ?? {}
      setHead(response, status, headers)
      return typeof body === 'string' ? body : new StreamableFile(body)
    }
    const app = await nestApp(platform, {
      imports: [StormlessModule.forRoot({ guard: options })],
      routes: [[All('*'), ...inner, handle]],
      setUp: (app) => setEarly(app, () => Object.fromEntries([CORS])),
    })
    const { url, server } = await serve(undefined, () => app.getHttpServer())
    const module = app.get(StormlessModule)
    return { url, server, snapshot: () => module.snapshot(), routeSnapshot: inner[0]?.snapshot }
  },
})

const framework = (name: string, guard: (options?: GuardOptions) => unknown, build: Build) => ({
  name,
  /** With `route`, a second guard stands on the route. */
  async serve(options: GuardOptions, handler: Handler, route?: GuardOptions) {
    const guards = [options, ...(route ? [route] : [])].map((each) => guard(each))
    const server = await build(guards, handler)
    const { url } = await serve(undefined, () => server)
    return { url, server, snapshot: guards[0].snapshot, routeSnapshot: guards[1]?.snapshot }
  },
})

export const FRAMEWORKS = [
  framework('node:http', nodeGuard, plain),
  framework('Express 4', nodeGuard, onExpress(express4)),
  framework('Express 5', nodeGuard, onExpress(express5)),
  framework('Fastify', fastifyGuard, onFastify),
  framework('Hono', honoGuard, onHono),
  framework('Request => Response', webGuard, onWeb),
  framework('Koa', nodeGuard, onKoa),
  ...Object.keys(NEST_PLATFORMS).map(onNest),
]
