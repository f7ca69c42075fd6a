// What rig.js does, over gRPC. The dependency answers UNAVAILABLE where it would have answered 503.
import { setTimeout as sleep } from 'node:timers/promises'
import grpc from '@grpc/grpc-js'
import { guardInterceptor, retryInterceptor } from 'stormless/grpc'
import { FaultyService } from '../../src/lab/faulty-service.ts'
import { CHANNEL_OPTIONS, Echo, INSECURE, serveReads } from '../support/grpc.js'
import { WORK_MS, WORKERS } from './faults.js'

const UNAVAILABLE = { code: grpc.status.UNAVAILABLE }

async function startServer(contender, options) {
  const service = new FaultyService(options)
  const read = (_, answer) =>
    service.handle({ answer: (status) => answer(status === 200 ? null : UNAVAILABLE, {}), drop() {} })
  const listen = (port) => serveReads(read, contender.guard && [guardInterceptor(contender.guard)], port)
  let running = await listen()
  service.onAvailability = async (isUp) => {
    if (isUp) running = await listen(running.port)
    else running.server.forceShutdown()
  }
  return {
    url: `127.0.0.1:${running.port}`,
    play: (...faults) => service.play(faults),
    get received() {
      return service.counts.received
    },
  }
}

export function startDependency(contender, workMs = WORK_MS, { faultyServers = 0 } = {}) {
  const count = faultyServers + 1
  const options = { workers: WORKERS / count, latencyMs: workMs }
  return Promise.all(Array.from({ length: count }, () => startServer(contender, options)))
}

let clients = 0

/** In a chain, `parent` is the call being handled, whose deadline and cancellation grpc-js passes on. */
function caller({ policy, retries }, addresses, deadlineMs) {
  const several = addresses.length > 1
  const channels = several ? addresses.map((each) => new grpc.Channel(each, INSECURE, CHANNEL_OPTIONS)) : undefined
  const config = { ...policy, loadBalancingConfig: several ? [{ round_robin: {} }] : [] }
  const options = retries
    ? { interceptors: [retryInterceptor({ ...retries, service: Echo.service, channels })] }
    : { 'grpc.service_config': JSON.stringify(config) }
  // grpc-js keeps one throttle for each target in a process. The authority, which `ipv4:` ignores, parts the clients.
  const client = new Echo(`ipv4://${clients++}/${addresses}`, INSECURE, { ...CHANNEL_OPTIONS, ...options })
  return (parent) =>
    new Promise((resolve) => {
      const deadline = deadlineMs ? Date.now() + deadlineMs : undefined
      client.Read({}, { deadline, parent }, (error) => resolve(!error))
    })
}

export async function connect(contender, upstreams, { deadlineMs, layers = 1 }) {
  let working = 0
  let callers = upstreams.map((addresses) => caller(contender, addresses, deadlineMs))
  for (let layer = 1; layer < layers; layer++) {
    const [below] = callers
    const read = async (call, answer) => {
      working++
      answer((await below(call)) ? null : UNAVAILABLE, {})
      working--
    }
    const { port } = await serveReads(read, contender.retries && [guardInterceptor()])
    callers = [caller(contender, [`127.0.0.1:${port}`], deadlineMs)]
  }
  const idle = async () => {
    while (working > 0) await sleep(100)
  }
  return { callers, idle }
}
