// Must compile: stormless/web and stormless/nest as the docs use them, with each framework's own types.
import type { DynamicModule } from '@nestjs/common'
import type { NextRequest } from 'next/server.js'
import { StormlessModule } from '../../src/nest.ts'
import { memoryStore, type Store } from '../../src/stores.ts'
import { guard, idempotency } from '../../src/web.ts'

type Context = { params: Promise<{ id: string }> }
type RouteHandler = (request: NextRequest, context: Context) => Promise<Response>

const store = memoryStore()
const guarded = guard()
const keyed = idempotency({ store, scope: (request: NextRequest) => request.cookies.get('user')?.value ?? '' })

export const POST: RouteHandler = guarded(
  keyed(async (request, { params }: Context) =>
    Response.json([request.nextUrl, request.idempotency?.key, await params]),
  ),
)
export const GET = guarded((request) => new Response(request.url))
GET(new Request('http://service/')).then((response) => response.status)
export const PUT: RouteHandler = guarded((request: NextRequest) => new Response(request.nextUrl.pathname))
// @ts-expect-error A handler returns a Response.
guarded(() => 'ok')

export const imports: DynamicModule[] = [
  StormlessModule.forRoot({ guard: { deadlineMs: 2000 }, idempotency: { store, scope: (req) => req.user.id } }),
  StormlessModule.forRootAsync({ inject: ['store'], useFactory: async (store: Store) => ({ idempotency: { store } }) }),
  // @ts-expect-error The guard's options have a place of their own.
  StormlessModule.forRoot({ deadlineMs: 2000 }),
]
