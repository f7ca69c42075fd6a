import { once } from 'node:events'
import { request } from 'node:http'
import { connect } from 'node:net'
import { buffer } from 'node:stream/consumers'
import { onTestFinished } from 'vitest'
import { parseConfig } from '../../src/config/load.ts'
import { startGateway } from '../../src/gateway/gateway.ts'
import { VirtualClock } from '../../src/lab/virtual-clock.ts'

/** A gateway on a free port that closes with the test. `accesses` and `events` fill as it runs. */
export async function gatewayOf(input, options = {}) {
  const accesses = []
  const events = []
  const hooks = { onAccess: (access) => accesses.push(access), onEvent: (event) => events.push(event) }
  const gateway = await startGateway(parseConfig({ listen: 0, ...input }), { ...hooks, ...options })
  onTestFinished(() => gateway.close(0))
  const upstream = () => gateway.snapshot().upstreams[0]
  return Object.assign(gateway, { accesses, events, upstream })
}

/** The configuration of one route to one upstream. */
export const oneRoute = (servers, { upstream = {}, route = {}, ...rest } = {}) => ({
  listen: 0,
  upstreams: { app: { servers: [servers].flat().map((server) => server.url ?? server), ...upstream } },
  routes: [{ path: '/', upstream: 'app', ...route }],
  ...rest,
})

export const gatewayTo = (servers, settings) => gatewayOf(oneRoute(servers, settings))

/** As `gatewayTo`, but its policies' time stands still until the test advances `clock`. */
export async function frozenGatewayTo(servers, settings) {
  const clock = new VirtualClock()
  return Object.assign(await gatewayOf(oneRoute(servers, settings), { clock }), { clock })
}

/** Starts a request whose path and headers leave exactly as given. The caller sends the body and ends it. */
export function open({ url }, path = '/', options = {}) {
  const outgoing = request(url, { path, agent: false, ...options })
  const response = new Promise((resolve, reject) => outgoing.on('response', resolve).on('error', reject))
  response.catch(() => {})
  onTestFinished(() => void outgoing.destroy())
  return Object.assign(outgoing, { response })
}

export async function read(response) {
  const bytes = await buffer(response)
  const { statusCode: status, headers, rawHeaders, trailers } = response
  return { status, headers, rawHeaders, trailers, bytes, text: bytes.toString() }
}

export const ask = async (gateway, path = '/', { body, ...options } = {}) =>
  read(await open(gateway, path, options).end(body).response)

/** A bare connection. `closed` gives all that it received. */
export async function dial({ url }) {
  const socket = connect(Number(new URL(url).port), '127.0.0.1')
  onTestFinished(() => void socket.destroy())
  const state = { socket, received: '', error: undefined }
  socket.on('data', (chunk) => {
    state.received += chunk.toString('latin1')
  })
  socket.on('error', (error) => {
    state.error = error
  })
  const closed = new Promise((resolve) => socket.on('close', () => resolve(state.received)))
  await once(socket, 'connect')
  return Object.assign(state, { closed })
}

/** Sends text as it is, and gives all that comes back until the connection closes. */
export async function speak(gateway, text) {
  const { socket, closed } = await dial(gateway)
  socket.write(text, 'latin1')
  return closed
}
