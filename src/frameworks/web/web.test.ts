// What is special to wrapped handlers. The suites that every framework shares are one folder up.
import { expect, onTestFinished, test, vi } from 'vitest'
import { faulty } from '../../../test/support/http.ts'
import { PATIENT } from '../../../test/support/stores.ts'
import { memoryStore } from '../../stores.ts'
import { guard, idempotency, liftDeadline } from '../../web.ts'

const keys = (more?) => idempotency({ store: memoryStore(), scope: 'single-tenant', ...PATIENT, ...more })
const keyed = (body?) => new Request('http://service/', { method: 'POST', headers: { 'idempotency-key': 'k' }, body })

test('a handler gets its own `this` and all its arguments', async () => {
  const handler = vi.fn(() => new Response())
  const [server, request] = [{ fetch: guard()(keys()(handler)) }, keyed()]
  await server.fetch(request, 'env', 'context')
  expect([handler.mock.contexts[0], ...handler.mock.calls[0]]).toEqual([server, request, 'env', 'context'])
})

test('a response that needs no change is the same object, and no response at all frees the slot', async () => {
  const guarded = guard({ concurrency: 1 })
  const request = new Request('http://service/', { headers: { origin: 'https://app.example' } })
  for (const result of [new Response(), undefined]) expect(await guarded(() => result)(request)).toBe(result)
  expect(guarded.snapshot().active).toBe(0)
})

test('adds to a fetched response, whose own headers are read-only', async () => {
  const below = await faulty({ script: [503] })
  const response = await guard({ budget: { ratio: 0, reserve: 0 } })(() => fetch(below.url))(new Request(below.url))
  expect([await response.text(), response.headers.get('x-should-retry')]).toEqual(['error 503', 'false'])
})

test('a bug is printed, and its 500 says that a write was made', async () => {
  const printed = vi.spyOn(console, 'error').mockImplementation(() => {})
  onTestFinished(() => printed.mockRestore())
  const bug = new TypeError('A bug')
  const { status, headers } = await guard()(() => {
    liftDeadline()
    throw bug
  })(keyed())
  expect([status, headers.get('x-should-retry'), printed.mock.calls]).toEqual([500, 'false', [[bug]]])
})

test('a Response that is thrown is the answer, and is recorded', async () => {
  const refuse = vi.fn(() => Promise.reject(new Response('declined', { status: 402 })))
  const once = keys()(refuse)
  for (const handler of [guard()(refuse), once, once]) expect(await (await handler(keyed())).text()).toBe('declined')
  expect(refuse).toHaveBeenCalledTimes(2)
})

test('the same Request, passed in twice, runs once', async () => {
  const [handler, request] = [vi.fn(() => new Response()), keyed()]
  const once = guard()(keys()(handler))
  await once(request)
  expect((await once(request)).headers.get('idempotent-replayed')).toBe('true')
  expect(handler).toHaveBeenCalledTimes(1)
})

test('a body that was read before is an error, not a match', async () => {
  const [onError, handler, request] = [vi.fn(), vi.fn(), keyed('a')]
  await request.text()
  expect((await keys({ onError })(handler)(request)).status).toBe(500)
  expect(onError.mock.calls[0][0].message).toMatch('request.clone()')
  expect(handler).not.toHaveBeenCalled()
})

test('each way to mount it wrongly says how to do it', () => {
  expect(() => guard(() => {})).toThrow('guard(options)(handler)')
  expect(() => guard()(keyed())).toThrow('guard(options)(handler)')
  expect(() => idempotency(keyed())).toThrow('Call it first')
})
