// Clients for the gateway's benchmark. Each does `count` things to a URL, and throws unless all of them came out whole.
import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { request as plainRequest } from 'node:http'
import { request as secureRequest } from 'node:https'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { WebSocket } from 'ws'

/** As from a file stream or a compressor. */
const PIECE = Buffer.alloc(16 * 1024, 'x')
const SELF_SIGNED = { rejectUnauthorized: false }

export async function writeBytes(stream, bytes) {
  for (let left = bytes; left > 0; left -= PIECE.length) {
    if (!stream.write(PIECE.subarray(0, left))) await once(stream, 'drain')
  }
  stream.end()
}

const inParallel = (connections, count, work) =>
  Promise.all(Array.from({ length: connections }, () => work(count / connections)))

/** `bytes` is the size of each answer. */
export const h2load =
  (connections, ...flags) =>
  async (url, count, bytes) => {
    const { stdout } = await promisify(execFile)('h2load', [`-n${count}`, `-c${connections}`, ...flags, url])
    if (!stdout.includes(`codes: ${count} 2xx`) || !stdout.includes(`(${count * bytes}) data`))
      throw new Error(`Requests to ${url} failed:\n${stdout}`)
  }

/** Each request has a connection and a full handshake of its own. */
export async function newConnections(url, count, bytes) {
  for (let done = 0; done < count; done += 100) await h2load(100, '--h1')(url, 100, bytes)
}

async function exchange(url, bytes, { upload = 0, pauseMs = 0 }) {
  const outgoing = (url.startsWith('https') ? secureRequest : plainRequest)(url, {
    method: upload ? 'POST' : 'GET',
    ...SELF_SIGNED,
  })
  const [[response]] = await Promise.all([once(outgoing, 'response'), writeBytes(outgoing, upload)])
  let received = 0
  for await (const chunk of response) {
    received += chunk.length
    if (pauseMs) await sleep(pauseMs)
  }
  if (response.statusCode !== 200 || received !== bytes)
    throw new Error(`${url}: ${response.statusCode}, ${received} bytes`)
}

/** For what h2load cannot do: send `upload` bytes in chunks, or wait `pauseMs` after each read. */
export const nodeClient = (connections, settings) => (url, count, bytes) =>
  inParallel(connections, count, async (left) => {
    while (left-- > 0) await exchange(url, bytes, settings)
  })

/** Each message is sent when the one before has been echoed. */
export const webSockets = (connections) => (url, count, bytes) =>
  inParallel(connections, count, async (left) => {
    const socket = new WebSocket(url.replace('http', 'ws'), SELF_SIGNED)
    await once(socket, 'open')
    while (left-- > 0) {
      socket.send(PIECE.subarray(0, bytes))
      if ((await once(socket, 'message'))[0].length !== bytes) throw new Error(`${url} changed a message`)
    }
    socket.close()
    await once(socket, 'close')
  })
