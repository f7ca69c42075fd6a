// What the guard adds to a request, on each framework. A real node:http server parses requests that carry a deadline
// and answers `ok`, over connections held in memory, so that the kernel's time and noise stay out of the difference.
// Each figure is the fastest of 6 batches, each long enough to pay for its garbage, in the best of 2 processes.
//   context   the application runs each request in an AsyncLocalStorage, as tracing or any use of `retry` brings about.
//             Before Node 24 the first such storage taxes every promise and tick of the process, whoever owns it.
// On Express the guard changes how V8 stores a request, which speeds up Express's own code and can make "guard adds"
// negative. The context variant makes the same change, so "adds to context" takes no credit for it.
// To measure only some frameworks, give a pattern: ONLY='Nest|Hono'. RUNS sets the number of processes.
import { AsyncLocalStorage } from 'node:async_hooks'
import { createServer } from 'node:http'
import { Duplex } from 'node:stream'
import { inProcess, printTable, reply } from './support/measure.js'

const REQUEST = Buffer.from('GET / HTTP/1.1\r\nHost: service\r\nAccept: */*\r\nRequest-Timeout-Ms: 60000\r\n\r\n')
const CONNECTIONS = 10
const BATCH = 4000

const onExpress = (name) => async (middleware) => {
  const app = (await import(name)).default()
  if (middleware) app.use(middleware)
  return createServer(app.get('/', (_req, res) => res.end('ok')))
}

/** Takes StormlessModule, or else the platform's own middleware. */
const onNest = (makeAdapter) => async (addition) => {
  const { Controller, Get, Module } = await import('@nestjs/common')
  class Routes {
    get() {
      return 'ok'
    }
  }
  class App {}
  Get()(Routes.prototype, 'get', Object.getOwnPropertyDescriptor(Routes.prototype, 'get'))
  Controller()(Routes)
  Module({ controllers: [Routes], imports: addition?.module ? [addition] : [] })(App)
  const adapter = await makeAdapter()
  const app = await (await import('@nestjs/core')).NestFactory.create(App, adapter, { logger: false })
  const platform = adapter.getInstance()
  if (typeof addition === 'function') platform.addHook ? platform.addHook('onRequest', addition) : app.use(addition)
  await app.init()
  await platform.ready?.()
  return app.getHttpServer()
}

const frameworks = {
  'node:http': (middleware) =>
    createServer(middleware ? (req, res) => middleware(req, res, () => res.end('ok')) : (_req, res) => res.end('ok')),
  'Express 4': onExpress('express4'),
  'Express 5': onExpress('express'),
  async Fastify(hook) {
    const app = (await import('fastify')).default()
    if (hook) app.addHook('onRequest', hook)
    await app.get('/', (_request, answer) => void answer.send('ok')).ready()
    return app.server
  },
  async Hono(middleware) {
    const app = new (await import('hono')).Hono()
    if (middleware) app.use(middleware)
    return (await import('@hono/node-server')).createAdaptorServer(app.get('/', (c) => c.text('ok')))
  },
  async 'Request => Response'(wrap = (handler) => handler) {
    return (await import('@hono/node-server')).createAdaptorServer({ fetch: wrap(async () => new Response('ok')) })
  },
  'Nest on Express': onNest(async () => new (await import('@nestjs/platform-express')).ExpressAdapter()),
  'Nest on Fastify': onNest(async () => new (await import('@nestjs/platform-fastify')).FastifyAdapter()),
}

const ENTRIES = { Fastify: 'fastify', Hono: 'hono', 'Request => Response': 'web' }

async function guardFor(framework, guard) {
  if (framework.startsWith('Nest')) return (await import('stormless/nest')).StormlessModule.forRoot({ guard })
  return (await import(`stormless/${ENTRIES[framework] ?? 'node'}`)).guard(guard)
}

function reinsert(object, key) {
  const value = object[key]
  delete object[key]
  object[key] = value
}

const storage = new AsyncLocalStorage()
const variants = {
  bare: () => undefined,
  context(framework) {
    if (framework === 'Hono') return (_c, next) => storage.run(1, next)
    if (ENTRIES[framework] === 'web') return (handler) => (request) => storage.run(1, handler, request)
    if (!framework.includes('Express')) return (_req, _res, next) => storage.run(1, next)
    return (req, res, next) => {
      reinsert(req, 'url')
      reinsert(res, 'sendDate')
      storage.run(1, next)
    }
  },
  guard: (framework) => guardFor(framework, { deadlineMs: 2000 }),
  concurrency: (framework) => guardFor(framework, { deadlineMs: 2000, concurrency: 100 }),
}

async function microsecondsPerRequest(server) {
  let answered = () => {}
  const connections = Array.from({ length: CONNECTIONS }, () => {
    const socket = new Duplex({
      decodeStrings: false,
      read() {},
      writev(chunks, done) {
        const head = chunks[0].chunk
        done()
        if (head.length === 0) return
        if (!head.startsWith('HTTP/1.1 200')) throw new Error(`Unexpected answer: ${head}`)
        answered()
      },
    })
    server.emit('connection', socket)
    return socket
  })
  const round = () =>
    new Promise((resolve) => {
      let left = CONNECTIONS
      answered = () => --left === 0 && setImmediate(resolve)
      for (const socket of connections) socket.push(REQUEST)
    })
  let best = Infinity
  for (let batch = 0; batch < 6; batch++) {
    const start = performance.now()
    for (let sent = 0; sent < BATCH; sent += CONNECTIONS) await round()
    best = Math.min(best, ((performance.now() - start) * 1000) / BATCH)
  }
  return best
}

if (process.send) {
  const [framework, variant] = process.argv.slice(2)
  reply(await microsecondsPerRequest(await frameworks[framework](await variants[variant](framework))))
} else {
  const rows = []
  for (const framework of Object.keys(frameworks).filter((name) => name.match(process.env.ONLY))) {
    const us = {}
    for (let run = 0; run < (process.env.RUNS ?? 2); run++) {
      for (const variant of Object.keys(variants)) {
        us[variant] = Math.min(us[variant] ?? Infinity, await inProcess(import.meta.filename, framework, variant))
      }
    }
    rows.push({
      framework,
      bare: us.bare.toFixed(1),
      'context adds': (us.context - us.bare).toFixed(1),
      'guard adds': (us.guard - us.bare).toFixed(1),
      'guard adds to context': (us.guard - us.context).toFixed(1),
      'with concurrency, adds to context': (us.concurrency - us.context).toFixed(1),
    })
  }
  printTable('Microseconds a request', rows)
}
