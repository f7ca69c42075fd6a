import type { UpstreamConfig } from '../../config/types.ts'
import { GRPC_CODE } from '../../failures/grpc-status.ts'
import { GRPC_TYPE, grpcCodeIn } from '../grpc.ts'
import type { HeaderList } from '../header-list.ts'
import { type Carrier, Connection } from './connection.ts'
import type { Endpoint } from './endpoint.ts'
import type { HealthPlan, HealthProbe } from './health.ts'
import { Http2Pool } from './http2-pool.ts'
import { Http2Stream } from './http2-stream.ts'
import type { OutgoingRequest } from './request-writer.ts'

/** What a check sends, and which answers pass it. Only the start of the body is kept. */
interface Question {
  readonly request: OutgoingRequest
  passes(status: number, body: Buffer, trailers: HeaderList): boolean
}

const KEPT_BYTES = 64
/** An uncompressed message of two bytes, whose field 1 is 1. */
const SERVING = Buffer.from([0, 0, 0, 0, 2, 0x08, 1])

const noop = () => {}

export function healthPlanOf({ health, protocol }: UpstreamConfig): HealthPlan<Endpoint> {
  if (!health) return { probe: connectProbe }
  const { path, grpc, intervalMs } = health
  const question = path ? httpQuestion(path) : grpcQuestion(typeof grpc === 'string' ? grpc : '')
  return { probe: requestProbe(question, protocol), intervalMs }
}

const httpQuestion = (path: string): Question => ({
  request: { method: 'GET', path, headers: [] },
  passes: (status) => status < 400,
})

function grpcQuestion(service: string): Question {
  // One message, whose field 1 is the name. That has at most 127 bytes, so its length takes one.
  const body = Buffer.from([0, 0, 0, 0, service.length + 2, 0x0a, service.length, ...Buffer.from(service)])
  const headers = ['content-type', GRPC_TYPE, 'te', 'trailers']
  return {
    request: { method: 'POST', path: '/grpc.health.v1.Health/Check', headers, body },
    passes: (_, answer, trailers) => grpcCodeIn(trailers) === GRPC_CODE.OK && answer.equals(SERVING),
  }
}

/** On a new connection, since a server that is shutting down still answers on those that it has. */
const requestProbe =
  ({ request, passes }: Question, protocol: UpstreamConfig['protocol']): HealthProbe<Endpoint> =>
  (endpoint, answer) => {
    const pool = protocol === 'http2' ? new Http2Pool(endpoint) : undefined
    const carrier = pool ? new Http2Stream(pool) : singleUse(endpoint)
    let status = 0
    let body = Buffer.alloc(0)
    carrier.send(
      { ...request, headers: ['host', endpoint.host, 'user-agent', 'stormless-health', ...request.headers] },
      {
        onConnect: noop,
        onUpgrade: noop,
        onHead(head) {
          status = head.status
        },
        onData(chunk) {
          if (body.length < KEPT_BYTES) body = Buffer.concat([body, chunk.subarray(0, KEPT_BYTES)])
          return true
        },
        onComplete: (trailers) => answer(passes(status, body, trailers)),
        onError: () => answer(false),
        onRefused: () => answer(false),
      },
    )
    return () => {
      carrier.destroy()
      pool?.close()
    }
  }

function singleUse(endpoint: Endpoint): Carrier {
  const connection = new Connection({ dial: endpoint.dial.bind(endpoint), onIdle: noop, onDropped: noop })
  connection.isLast = true
  return connection
}

/** With no path to ask for, any request that the gateway made up might do harm. */
const connectProbe: HealthProbe<Endpoint> = (endpoint, answer) => {
  const socket = endpoint.dial({ buffer: Buffer.alloc(1), callback: () => false }, () => answer(true))
  socket.on('error', () => answer(false))
  return () => socket.destroy()
}
