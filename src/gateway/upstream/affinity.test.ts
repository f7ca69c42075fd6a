import { expect, test } from 'vitest'
import { ask, frozenGatewayTo, gatewayTo, oneRoute, open } from '../../../test/support/gateway.ts'
import { serve } from '../../../test/support/http.ts'
import { until } from '../../../test/support/waiting.ts'
import { parseConfig } from '../../config/load.ts'
import { Replica } from '../../engine/replica.ts'
import { affinityOf } from './affinity.ts'

const BY_USER = { upstream: { hash: '$(param.user)' } }
const USERS = Array.from({ length: 40 }, (_, user) => user)

/** Each answers with its place in the list, and never answers `/poll`. */
function replicas() {
  const start = async (place: number) => {
    const state = { status: 200, received: 0 }
    const { url } = await serve((request, response) => {
      state.received++
      if (!request.url.startsWith('/poll')) response.writeHead(state.status).end(String(place))
    })
    return Object.assign(state, { url })
  }
  return Promise.all([0, 1, 2].map(start))
}

async function placesOf(gateway, users: unknown[] = USERS) {
  const places = []
  for (const user of users) places.push(Number((await ask(gateway, `/?user=${user}`)).text))
  return places
}

test('keys are spread by weight', () => {
  const members = [new Replica('a'), new Replica('b', 2), new Replica('c', 3), new Replica('d', 4)]
  const counts = [0, 0, 0, 0]
  const strongest = (scores) => scores.indexOf(Math.max(...scores))
  for (let key = 0; key < 5000; key++) counts[strongest(members.map(affinityOf(`10.0.${key}`)))]++
  expect(counts.map((count) => Math.round(count / 500))).toEqual([1, 2, 3, 4])
})

test('gateways agree on the replica of each key, whatever the order of their servers', async () => {
  const servers = await replicas()
  const places = await placesOf(await gatewayTo(servers, BY_USER))
  expect(new Set(places).size).toBe(3)
  expect(await placesOf(await gatewayTo(servers.toReversed(), BY_USER))).toEqual(places)
})

test('requests with no key take turns, as all do once a reload drops the hash', async () => {
  const servers = await replicas()
  const gateway = await frozenGatewayTo(servers, BY_USER)
  expect(await placesOf(gateway, ['', '', ''])).toEqual([0, 1, 2])
  await gateway.reload(parseConfig(oneRoute(servers)))
  expect(await placesOf(gateway, [1, 1, 1])).toEqual([0, 1, 2])
})

test('only the keys of a failing replica move, always to the same place, and they come back', async () => {
  const servers = await replicas()
  const gateway = await frozenGatewayTo(servers, BY_USER)
  const home = await placesOf(gateway)
  Object.assign(servers[0], { status: 503, received: 0 })
  const moved = await placesOf(gateway)
  expect(moved).toEqual(home.map((place) => place || expect.toBeOneOf([1, 2])))
  expect(await placesOf(gateway)).toEqual(moved)
  expect(servers[0].received).toBe(3)
  servers[0].status = 200
  await gateway.clock.advance(1000)
  expect(await placesOf(gateway)).toEqual(home)
})

test('long polls, which look like a hang or a backlog, do not move their client', async () => {
  const servers = await replicas()
  const gateway = await frozenGatewayTo(servers, BY_USER)
  const [home] = await placesOf(gateway, [7])
  for (let polls = 0; polls < 5; polls++) open(gateway, '/poll?user=7').end()
  await until(() => expect(servers[home].received).toBe(6))
  await gateway.clock.advance(500)
  expect(await placesOf(gateway, [7])).toEqual([home])
})
