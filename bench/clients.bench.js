// The CPU time that retries add to a request that succeeds, under axios, undici and the AWS SDK, 16 at a time.
// CLIENTS=undici runs one of the three.
import { buffer } from 'node:stream/consumers'
import { CASES, compareClients } from './support/client-rounds.js'
import { printTable } from './support/measure.js'

async function overAxios(setUp) {
  const api = (await import('axios')).default.create({ responseType: 'arraybuffer', proxy: false })
  await setUp?.(api)
  return (url, { body, ...init } = {}) => api({ url, data: body, ...init })
}

async function overUndici(interceptorOf) {
  const undici = await import('undici')
  const dispatcher = interceptorOf ? new undici.Agent().compose(await interceptorOf(undici)) : new undici.Agent()
  return async (url, init) => (await undici.request(url, { ...init, dispatcher })).body.arrayBuffer()
}

async function overS3(endpoint, setUp) {
  const { GetObjectCommand, PutObjectCommand, S3Client } = await import('@aws-sdk/client-s3')
  const credentials = { accessKeyId: 'test', secretAccessKey: 'test' }
  const s3 = new S3Client({ endpoint, credentials, region: 'us-east-1', forcePathStyle: true })
  await setUp?.(s3.middlewareStack)
  return async (url, init) => {
    const object = { Bucket: 'b', Key: url.slice(endpoint.length + 1) }
    if (init) return s3.send(new PutObjectCommand({ ...object, Body: init.body }))
    return buffer((await s3.send(new GetObjectCommand(object))).Body)
  }
}

const IN_PLACE_OF_RETRIES = { name: 'retryMiddleware', step: 'finalizeRequest', priority: 'high', override: true }

// The bare client, its usual peer, and ours.
const CLIENTS = {
  axios: {
    axios: () => overAxios(),
    'axios-retry': () => overAxios(async (api) => (await import('axios-retry')).default(api)),
    retryAdapter: () =>
      overAxios(async (api) =>
        Object.assign(api.defaults, { adapter: (await import('stormless/axios')).retryAdapter() }),
      ),
  },
  undici: {
    'undici.request': () => overUndici(),
    'interceptors.retry': () => overUndici(({ interceptors }) => interceptors.retry()),
    retryInterceptor: () => overUndici(async () => (await import('stormless/undici')).retryInterceptor()),
    async ky() {
      const ky = (await import('ky')).default
      return (url, init) => ky(url, init).arrayBuffer()
    },
  },
  aws: {
    'S3 with no retries': (origin) => overS3(origin, (stack) => stack.add((next) => next, IN_PLACE_OF_RETRIES)),
    "S3's own retries": (origin) => overS3(origin),
    retryPlugin: (origin) => overS3(origin, async (stack) => stack.use((await import('stormless/aws')).retryPlugin())),
  },
}

const judged = (figure, most) => `${figure <= most ? 'met' : 'MISSED'}: at most ${most.toFixed(0)}`

await compareClients(
  (name, origin) => Object.assign({}, ...Object.values(CLIENTS))[name](origin),
  async (measure) => {
    for (const client of process.env.CLIENTS?.split(',') ?? Object.keys(CLIENTS)) {
      const rows = []
      for (const [title, round] of Object.entries(CASES)) {
        const costs = await measure(Object.keys(CLIENTS[client]), { ...round, lanes: 16 })
        const [bare, peer, ours, ky] = Object.values(costs)
        const shown = (cost) => `${cost.toFixed(0)} (${(cost / bare).toFixed(2)}×)`
        rows.push({
          '': title,
          ...Object.fromEntries(Object.entries(costs).map(([name, cost]) => [name, shown(cost)])),
          'adds half of the peer, or 10%': judged(ours, bare + Math.max((peer - bare) / 2, bare / 10)),
          ...(ky && { 'half of ky': judged(ours, ky / 2) }),
        })
      }
      printTable(`${client}: microseconds of CPU a request`, rows)
    }
  },
)
