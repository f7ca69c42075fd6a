// Must compile: idempotency() as the docs mount it, with each framework's own types.
import express, { type RequestHandler } from 'express'
import Fastify from 'fastify'
import { Hono } from 'hono'
import { createMiddleware } from 'hono/factory'
import pg from 'pg'
import * as forFastify from '../../src/fastify.ts'
import * as forHono from '../../src/hono.ts'
import { idempotency } from '../../src/node.ts'
import { postgresStore } from '../../src/stores.ts'

interface User {
  id: string
}

declare global {
  namespace Express {
    interface Request {
      user: User
    }
  }
}

declare module 'fastify' {
  interface FastifyRequest {
    user: User
  }
}

const store = postgresStore(new pg.Pool())

const auth: RequestHandler = (_req, _res, next) => next()
const keys = idempotency({ store, scope: (req) => req.user.id })
express()
  .post('/charges', auth, idempotency({ store, scope: (req) => req.user.id }), (req, res) => {
    res.json([req.body, req.idempotency?.key])
  })
  .post('/accounts/:id', keys, (req, res) => void res.json(req.params.id))
  .use(idempotency({ store, scope: (req) => req.get('account') ?? req.user.id }))
  // @ts-expect-error The request is typed.
  .use(idempotency({ store, scope: (req) => req.user.name }))

Fastify()
  .addHook('preHandler', forFastify.idempotency({ store, scope: (request) => request.user.id }))
  .post<{ Body: { cents: number } }>(
    '/charges',
    { preHandler: [async () => {}, forFastify.idempotency({ store, scope: (request) => request.user.id })] },
    async (request) => [request.body.cents, request.idempotency?.key],
  )

type Env = { Variables: { user: User } }
const honoAuth = createMiddleware<Env>((_c, next) => next())
const honoKeys = forHono.idempotency({ store, scope: (c) => c.get('user').id })
new Hono<Env>()
  .post('/charges', honoAuth, forHono.idempotency({ store, scope: (c) => c.get('user').id }), (c) =>
    c.json([c.get('user').id, c.get('idempotency')?.key]),
  )
  .post('/refunds', honoKeys, (c) => c.text(c.get('user').id))
  // @ts-expect-error A named environment is checked.
  .use(forHono.idempotency<Env>({ store, scope: (c) => c.get('user').name }))
new Hono().post('/charges', honoAuth, forHono.idempotency({ store, scope: (c) => c.get('user').id }), (c) =>
  c.text(c.get('user').id),
)
