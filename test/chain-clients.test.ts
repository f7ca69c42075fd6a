// A Nest service that calls with axios, a second that calls with undici, and a leaf that is down.
import { All } from '@nestjs/common'
import axios from 'axios'
import { Agent, request } from 'undici'
import { describe, expect, onTestFinished, test } from 'vitest'
import { retryAdapter } from '../src/axios.ts'
import { retry } from '../src/index.ts'
import { StormlessModule } from '../src/nest.ts'
import { VirtualClock } from '../src/testing.ts'
import { retryInterceptor } from '../src/undici.ts'
import { settled } from './support/engine.ts'
import { faulty, serve } from './support/http.ts'
import { nestApp } from './support/nest.ts'

const THREE = { attempts: 3, backoff: { baseMs: 1 }, deadlineMs: 50_000 }
const viaAxios = (options) => axios.create({ adapter: retryAdapter({ ...THREE, ...options }), proxy: false })

async function service(platform, guard, handler) {
  const imports = [StormlessModule.forRoot({ guard })]
  const app = await nestApp(platform, { imports, routes: [[All(), handler]] })
  return (await serve(undefined, () => app.getHttpServer())).url
}

/** Each service calls the next with `method`, and lets a failure escape. Gives the URL of the first. */
async function chain(leaf, method, options = {}, work = async () => {}) {
  const { clock } = options
  const dispatcher = new Agent().compose(retryInterceptor({ ...THREE, ...options }))
  onTestFinished(() => dispatcher.destroy())
  const stock = await service('Fastify', { clock }, async () => {
    await work()
    const { statusCode, body } = await request(leaf.url, { method, dispatcher })
    await body.dump()
    if (statusCode >= 400) throw new Error('The leaf failed')
  })
  const api = viaAxios(options)
  return service('Express', { clock }, async () => {
    await work()
    await api.request({ url: stock, method })
  })
}

describe.each([503, 'drop'])('over a leaf whose every answer is %s', (fault) => {
  const deadLeaf = () => faulty({ script: () => fault })

  test.each(['nearest', 'here'])('it gets the attempts of one layer, when the edge says %s', async (layer) => {
    const leaf = await deadLeaf()
    const error = await settled(viaAxios({ layer }).get(await chain(leaf, 'GET')))
    expect([error.response.status >= 500, leaf.received]).toEqual([true, 3])
  })

  test.each([
    ['POST', 'nearest'],
    ['POST', 'here'],
    ['GET', 'nearest'],
    ['GET', 'here'],
  ])('a keyless POST goes once, though the edge wraps its %s in retry() at layer %s', async (method, layer) => {
    const leaf = await deadLeaf()
    const [url, edge] = [await chain(leaf, 'POST'), viaAxios()]
    await expect(retry(() => edge.request({ url, method }), { ...THREE, layer })).rejects.toThrow()
    expect(leaf.requests.map((each) => each.method)).toEqual(['POST'])
  })
})

test('with the protections off, the same chain multiplies', async () => {
  const leaf = await faulty({ script: () => 'drop' })
  const unprotected = { layer: 'every', budget: false, breaker: false }
  await settled(viaAxios(unprotected).get(await chain(leaf, 'GET', unprotected)))
  expect(leaf.received).toBeGreaterThan(3)
})

test("the edge's deadline reaches the leaf, less what each hop has used", async () => {
  const [leaf, clock] = [await faulty({}), new VirtualClock()]
  const url = await chain(leaf, 'GET', { clock }, () => clock.advance(100))
  await viaAxios({ clock, deadlineMs: 1000 }).get(url)
  expect(leaf.requests.map(({ headers }) => headers['request-timeout-ms'])).toEqual(['800'])
})
