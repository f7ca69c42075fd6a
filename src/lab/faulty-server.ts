import { EventEmitter, once } from 'node:events'
import {
  createServer,
  type IncomingHttpHeaders,
  type IncomingMessage,
  type Server,
  type ServerResponse,
} from 'node:http'
import { type AddressInfo, connect } from 'node:net'
import { CLOCK, COUNT, checkOptions, FINITE, FUNCTION, type Rule, TEXT } from '../base/check.ts'
import { systemClock } from '../base/clock.ts'
import { formatAddress } from '../config/address.ts'
import { checkFault, type Fault } from './fault.ts'
import { FaultyService, type FaultyServiceOptions } from './faulty-service.ts'

export interface ReceivedRequest {
  /** When its body had arrived, on the server's clock. */
  readonly at: number
  readonly method: string
  /** With the query. */
  readonly path: string
  readonly headers: IncomingHttpHeaders
  /** The first 64 KiB. */
  readonly body: Buffer
  /** The length of the whole body. */
  readonly bytes: number
}

/** What happens to one request: a status (200 is ordinary work, whatever is playing), `hang`, `drop`, or a fault. */
export type Step = number | 'hang' | 'drop' | Fault

export interface FaultyServerOptions extends FaultyServiceOptions {
  /** The body of each 200. Default `ok`. */
  body?: string
  /** The `Content-Type` of `body`. Default `text/plain`. */
  type?: string
  /** Default 127.0.0.1. */
  host?: string
  /** Default: any free port. */
  port?: number
  /** Steps for the first requests, one each. Or a function that chooses one, or none, for every request. */
  script?: readonly Step[] | ((request: ReceivedRequest) => Step | undefined)
  /** How many requests to keep in `requests`. Default 1000. */
  record?: number
  /** Runs before the workers' queue, as `guard()` would. */
  middleware?: (request: IncomingMessage, response: ServerResponse, next: () => void) => unknown
}

export interface FaultyServer extends AsyncDisposable {
  /** Such as `http://127.0.0.1:43121`. */
  readonly url: string
  readonly port: number
  /** How many requests have come, those that `middleware` turned away included. */
  readonly received: number
  /** The first `record` requests that reached the queue. */
  readonly requests: readonly ReceivedRequest[]
  /** Requests waiting for a worker. */
  readonly queued: number
  /** Replaces all faults with these, timed from now. Resolves once the port is open or closed to match. */
  play(...faults: Fault[]): Promise<void>
  /** Adds steps for the next requests. */
  script(...steps: Step[]): void
  /** Hears of each request that reaches the queue. Returns a function that stops it. */
  onRequest(listener: (request: ReceivedRequest) => void): () => void
  /** Resolves once `count` requests in all have reached the queue. */
  waitFor(count: number): Promise<void>
  close(): Promise<void>
}

const RECORDED_BYTES = 65_536
const RULES = {
  workers: COUNT,
  latencyMs: [`${FINITE[0]}, or a function`, (value) => FINITE[1](value) || FUNCTION[1](value)],
  capacity: COUNT,
  faults: ['an array', Array.isArray],
  clock: CLOCK,
  random: FUNCTION,
  body: TEXT,
  type: TEXT,
  host: TEXT,
  port: FINITE,
  script: ['an array or a function', (value) => Array.isArray(value) || FUNCTION[1](value)],
  record: FINITE,
  middleware: FUNCTION,
} satisfies Record<keyof FaultyServerOptions, Rule>

/**
 * Starts a local HTTP server that fails as it is told to.
 *
 * @example
 * const server = await faultyServer({ script: [503, 'drop'] })
 * await createFetch()(server.url) // the third attempt gets 200
 * await server.play({ kind: 'slow', latencyMs: 800, forMs: 5_000 })
 * await server.close()
 */
export async function faultyServer(options: FaultyServerOptions = {}): Promise<FaultyServer> {
  checkOptions(options, RULES)
  const { body = 'ok', type = 'text/plain', host = '127.0.0.1' } = options
  const { script = [], record = 1000, middleware, clock = systemClock, faults = [] } = options
  faults.forEach(checkFault)
  const service = new FaultyService({ ...options, faults: [] })
  const steps = typeof script === 'function' ? [] : script.map(toFault)
  const requests: ReceivedRequest[] = []
  const arrivals = new EventEmitter().setMaxListeners(0)
  let received = 0
  let arrived = 0

  function choose(request: ReceivedRequest): Fault | undefined {
    const step = typeof script === 'function' ? script(request) : undefined
    return step === undefined ? undefined : toFault(step)
  }

  function serve(request: ReceivedRequest, response: ServerResponse): void {
    if (requests.length < record) requests.push(request)
    const answer = (status: number, fault?: Fault) => {
      response.writeHead(status, { 'content-type': status === 200 ? type : 'text/plain', ...fault?.headers })
      response.end(status === 200 ? body : `error ${status}`)
    }
    service.handle({ answer, drop: () => response.destroy() }, steps.shift() ?? choose(request))
    arrived++
    arrivals.emit('request', request)
  }

  // Idle connections stay open, since one that closed as a request set out would be a fault that nobody asked for.
  const server = createServer({ keepAliveTimeout: 0 }, (request, response) => {
    received++
    const next = () => read(request, (content) => serve({ at: clock.now(), ...content }, response))
    if (middleware) middleware(request, response, next)
    else next()
  })
  const listen = async (port: number) => void (await once(server.listen({ host, port, backlog: 4096 }), 'listening'))
  const unlisten = async () => {
    server.close().closeAllConnections()
    await once(server, 'close')
  }
  await listen(options.port ?? 0)
  const { port } = server.address() as AddressInfo
  if (!options.port) await reserve(server, host, port)

  let portChange = Promise.resolve()
  service.onAvailability = (isUp) => {
    portChange = portChange.then(() => (isUp ? listen(port) : unlisten()))
  }
  const play = (...next: Fault[]) => {
    service.play(next)
    return portChange
  }
  const close = async () => {
    // Or a late `play` would open the port again.
    service.onAvailability = undefined
    service.stop()
    await portChange
    if (server.listening) await unlisten()
  }
  await play(...faults)

  return {
    url: `http://${formatAddress({ host, port })}`,
    port,
    requests,
    get received() {
      return received
    },
    get queued() {
      return service.queued
    },
    play,
    script: (...more) => void steps.push(...more.map(toFault)),
    onRequest(listener) {
      arrivals.on('request', listener)
      return () => void arrivals.off('request', listener)
    },
    async waitFor(count) {
      while (arrived < count) await once(arrivals, 'request')
    },
    close,
    [Symbol.asyncDispose]: close,
  }
}

/**
 * While a restart has the port closed, the system could give it to another program that asks for any free one. It does
 * not give out a port on which a closed connection lingers in TIME_WAIT, so this leaves one there.
 */
async function reserve(server: Server, host: string, port: number): Promise<void> {
  server.once('connection', (socket) => socket.destroy())
  await once(connect(port, host).resume(), 'close')
}

// A slow fault with no latency of its own takes the service's.
const ORDINARY_WORK: Fault = { kind: 'slow' }

function toFault(step: Step): Fault {
  if (step === 200) return ORDINARY_WORK
  const fault: Fault =
    typeof step === 'object' ? step : typeof step === 'string' ? { kind: step } : { kind: 'error', status: step }
  checkFault(fault)
  if (fault.kind === 'restart') throw new TypeError('A restart strikes every request: give it to play(), not a script')
  return fault
}

function read(request: IncomingMessage, done: (content: Omit<ReceivedRequest, 'at'>) => void): void {
  const chunks: Buffer[] = []
  let bytes = 0
  request.on('data', (chunk: Buffer) => {
    if (bytes < RECORDED_BYTES) chunks.push(chunk)
    bytes += chunk.length
  })
  request.on('end', () => {
    const { method = 'GET', url: path = '/', headers } = request
    done({ method, path, headers, bytes, body: Buffer.concat(chunks, Math.min(bytes, RECORDED_BYTES)) })
  })
}
