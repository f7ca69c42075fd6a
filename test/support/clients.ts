// Every HTTP client behind one shape: options give `send(url, init)`, which resolves with `{ status, text() }`.
import { text } from 'node:stream/consumers'
import { GetObjectCommand, S3Client } from '@aws-sdk/client-s3'
import { SendMessageCommand, SQSClient } from '@aws-sdk/client-sqs'
import axios from 'axios'
import * as undici7 from 'undici'
import { onTestFinished } from 'vitest'
import { retryPlugin } from '../../src/aws.ts'
import { retryAdapter } from '../../src/axios.ts'
import { createFetch } from '../../src/index.ts'
import { retryInterceptor } from '../../src/undici.ts'

const nodesOwn = undici7.getGlobalDispatcher()
export const UNDICIS = {
  'undici 7': undici7,
  // It needs Node 22.
  ...(Number.parseInt(process.versions.node, 10) >= 22 && { 'undici 8': await import('undici8') }),
}
// Loading undici 8 replaces it.
undici7.setGlobalDispatcher(nodesOwn)

export function awsClient(Client, endpoint, plugin, config = {}) {
  const credentials = { accessKeyId: 'test', secretAccessKey: 'test' }
  const client = new Client({ endpoint, credentials, region: 'us-east-1', forcePathStyle: true, md5: false, ...config })
  if (plugin) client.middlewareStack.use(plugin)
  onTestFinished(() => client.destroy())
  return client
}

export function composed({ Agent }, ...interceptors) {
  const agent = new Agent()
  onTestFinished(() => agent.destroy())
  return agent.compose(...interceptors)
}

const overUndici = (undici) => (interceptor) => {
  const dispatcher = composed(undici, undici.interceptors.redirect({ maxRedirections: 5 }), interceptor)
  return async (url, init) => {
    const { statusCode, body } = await undici.request(url, { ...init, dispatcher })
    // Read only on demand, and a body that no one reads may be cut when the test ends.
    body.on('error', () => {})
    return { status: statusCode, text: () => body.text() }
  }
}

const overGlobalFetch = (undici) => (interceptor) => {
  const dispatcher = composed(undici, interceptor)
  const before = undici.getGlobalDispatcher()
  onTestFinished(() => undici.setGlobalDispatcher(before))
  return async (url, init) => {
    undici.setGlobalDispatcher(dispatcher)
    const response = await fetch(url, { ...init, duplex: 'half' })
    // fetch wraps whatever its dispatcher failed with.
    return {
      status: response.status,
      text: () => response.text().catch((error) => Promise.reject(error.cause ?? error)),
    }
  }
}

function overAxios(adapter) {
  const api = axios.create({ adapter, proxy: false })
  return async (url, { body, streams, ...init } = {}) => {
    const request = api({ url, data: body, responseType: streams ? 'stream' : 'text', ...init })
    const { status, data } = await request.catch((error) => {
      if (error.response?.status >= 400) return error.response
      throw error
    })
    return { status, text: async () => (streams ? text(data) : data) }
  }
}

/** A GET is S3's GetObject, and a POST is SQS's SendMessage, held to the rules of HTTP. */
function overAws(plugin) {
  return async (url, { method, body, signal, headers } = {}) => {
    const [Client, command] = method
      ? [SQSClient, new SendMessageCommand({ QueueUrl: url, MessageBody: body })]
      : [S3Client, new GetObjectCommand({ Bucket: 'b', Key: 'k' })]
    const addHeaders = (next) => (args) => Object.assign(args.request.headers, headers) && next(args)
    command.middlewareStack.add(addHeaders, { step: 'build' })
    try {
      const { $metadata, Body } = await awsClient(Client, url, plugin).send(command, { abortSignal: signal })
      return { status: $metadata.httpStatusCode, text: () => text(Body) }
    } catch (error) {
      // The test servers do not answer in JSON.
      if (error.$response && !error.reason) return { status: error.$response.statusCode }
      throw error
    }
  }
}

const client = (create, over) => (options) => {
  const ours = create(options)
  return Object.assign(over(ours), { snapshot: ours.snapshot, reset: ours.reset })
}

const undiciClients = Object.entries(UNDICIS).flatMap(([name, undici]) => [
  [name, client(retryInterceptor, overUndici(undici))],
  [`the global fetch over ${name}`, client(retryInterceptor, overGlobalFetch(undici))],
])

export const CLIENTS = {
  fetch: createFetch,
  axios: client(retryAdapter, overAxios),
  ...Object.fromEntries(undiciClients),
  AWS: client((options) => retryPlugin({ idempotent: false, ...options }), overAws),
}
