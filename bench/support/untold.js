// The processes of overload.bench.js: a service, and a client that puts it under load.
import { Agent, get, request } from 'node:http'
import { Readable } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import fastify from 'fastify'
import { guard } from 'stormless/fastify'
import { reply } from './measure.js'

const FAULT_AT = 1000
const pool = { workers: 10, workMs: 40, deadlineMs: 3000, rate: 200, tailMs: 3000 }
const shared = { workers: 20, workMs: 40, p99: 3, deadlineMs: 1000, rate: 400, faultMs: 20_000, tailMs: 1500 }
const computing = (cpuMs, more) => {
  const capacity = 1000 / cpuMs
  return {
    cpuMs,
    capacity,
    rate: capacity / 2,
    faultRate: 2 * capacity,
    deadlineMs: 1000,
    faultMs: 6000,
    tailMs: 1500,
    ...more,
  }
}
export const scenarios = {
  '2× overload': { ...shared, workers: 10, rate: 200, faultRate: 500, capacity: 250 },
  '5× slower': { ...shared, faultWorkMs: 200, capacity: 100 },
  '5× slower for 8 s': { ...pool, faultWorkMs: 200, faultMs: 8000, capacity: 50 },
  'a burst of 500': { ...pool, rate: 20, burst: 500, faultMs: 0 },
  'a jump to 1.5 s': { ...pool, workers: Infinity, faultWorkMs: 1500, faultMs: 4000, tailMs: 0 },
  'long requests beside 80% load': { ...pool, faultMs: 8000, tailMs: 0, long: { stream: 40, poll: 40, upload: 40 } },
  'long requests, and few others': { ...pool, rate: 5, faultMs: 8000, tailMs: 0, long: { poll: 2, upload: 40 } },
  'uploads alone': { ...pool, rate: 0.01, faultMs: 14_000, tailMs: 0, long: { upload: 20 } },
  'long requests beside 2× overload': {
    ...pool,
    faultRate: 500,
    faultMs: 16_000,
    capacity: 250,
    long: { stream: 10, poll: 10, upload: 10 },
  },
  '20 ms, new connections': computing(20, { keepAlive: false }),
  '20 ms after a wait, new connections': computing(20, { keepAlive: false, waitMs: 2 }),
  '20 ms, kept connections': computing(20),
  '5 ms, new connections': computing(5, { keepAlive: false }),
  '5 ms, kept connections': computing(5),
}

/** A piece every 250 ms, for 4 s: longer than the deadline. */
const trickle = () =>
  Readable.from(
    (async function* () {
      for (let left = 16; left > 0; left--) {
        yield 'data: tick\n\n'
        await sleep(250)
      }
    })(),
  )

/** Resolves to whether a stream, a long poll or an upload ran to its end. */
const sendLong = (url, kind) =>
  new Promise((resolve) => {
    const options = {
      agent: false,
      method: kind === 'upload' ? 'POST' : 'GET',
      headers: { 'content-type': 'text/plain' },
    }
    const outgoing = request(`${url}/${kind}`, options, (response) =>
      response.resume().on('close', () => resolve(response.complete && response.statusCode === 200)),
    ).on('error', () => resolve(false))
    if (kind === 'upload') trickle().pipe(outgoing)
    else outgoing.end()
  })

function compute(cpuMs) {
  for (const until = performance.now() + cpuMs; performance.now() < until; );
  return 'ok'
}

/** Workers behind a first-in first-out queue. */
function pooled({ workers, workMs, faultWorkMs = workMs, faultMs, p99 = 1 }, sinceStart) {
  // Log-normal with a mean of 1, and a 99th percentile of `p99` times its median.
  const sigma = Math.log(p99) / 2.326
  const normal = () => Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(2 * Math.PI * Math.random())
  const spread = () => Math.exp(sigma * normal() - sigma ** 2 / 2)
  const freeAt = Array(Math.min(workers, 1000)).fill(0)
  return () => {
    const now = sinceStart()
    const startsAt = Math.max(now, Math.min(...freeAt))
    const endsAt = startsAt + spread() * (startsAt >= FAULT_AT && startsAt < FAULT_AT + faultMs ? faultWorkMs : workMs)
    freeAt[freeAt.indexOf(Math.min(...freeAt))] = endsAt
    return sleep(endsAt - now, 'ok')
  }
}

/** Each instance is a server with a guard of its own. They share a process, and so can share one pool of workers. */
async function service(scenario, contender, instances = 1) {
  const clock = { startedAt: undefined }
  const { cpuMs, waitMs } = scenario
  const busy = waitMs ? () => sleep(waitMs, cpuMs).then(compute) : () => compute(cpuMs)
  const work = scenario.workers ? pooled(scenario, () => performance.now() - clock.startedAt) : busy
  process.send(await Promise.all(Array.from({ length: instances }, () => instance(scenario, contender, clock, work))))
}

async function instance(scenario, contender, clock, work) {
  const app = fastify({ rewriteUrl: ({ url }) => url.replace(/^\/0/, '') })
  if (contender === 'guard') app.addHook('onRequest', guard({ deadlineMs: scenario.long && scenario.deadlineMs }))
  if (contender === 'under-pressure') {
    // It does nothing until given a threshold. These are short enough to act well within the deadline.
    const thresholds = { maxEventLoopDelay: 100, maxEventLoopUtilization: 0.98, sampleInterval: 100 }
    await app.register((await import('@fastify/under-pressure')).default, thresholds)
  }
  app.get('/start', () => {
    clock.startedAt = performance.now()
    return 'ok'
  })
  app.get('/stream', (_, reply) => reply.type('text/event-stream').send(trickle()))
  app.get('/poll', () => sleep(2500 * Math.random(), 'ok'))
  app.post('/upload', () => 'ok')
  app.get('/', work)
  return app.listen({ port: 0, host: '127.0.0.1', backlog: 4096 })
}

async function client(
  { deadlineMs, rate, faultRate = rate, faultMs, tailMs, burst = 0, capacity, keepAlive = true, long = {} },
  ...urls
) {
  const anyUrl = () => urls[Math.floor(Math.random() * urls.length)]
  const agent = new Agent({ keepAlive, maxFreeSockets: Infinity })
  const headers = { 'request-timeout-ms': deadlineMs }
  const send = (url) =>
    new Promise((resolve) => {
      const request = get(url, { agent, headers }, (response) => {
        clearTimeout(timer)
        resolve(response.resume().statusCode === 200)
      })
      const timer = setTimeout(() => request.destroy(), deadlineMs)
      request.on('error', () => resolve(false))
    })
  for (const url of urls) {
    for (let tries = 0; !(await send(`${url}/start`)); tries++) {
      if (tries === 100) throw new Error(`${url} did not start`)
      await sleep(100)
    }
  }

  const start = performance.now()
  const healedAt = FAULT_AT + faultMs
  const inFault = (ms) => ms >= FAULT_AT && ms < healedAt
  const call = (dueMs) => send(`${anyUrl()}/`).then((ok) => ({ dueMs, ok, endMs: performance.now() - start }))
  const pending = [sleep(FAULT_AT).then(() => Promise.all(Array.from({ length: burst }, () => call(FAULT_AT))))]
  const longOnes = Object.entries(long).flatMap(([kind, perSecond]) =>
    Array.from({ length: (perSecond * faultMs) / 1000 }, () =>
      sleep(FAULT_AT + faultMs * Math.random()).then(() => sendLong(anyUrl(), kind)),
    ),
  )
  const gapMs = (ms) => (-1000 * Math.log(1 - Math.random())) / (inFault(ms) ? faultRate : rate)
  for (let ms = 0; ms < healedAt + tailMs; ms += gapMs(ms)) {
    const earlyMs = start + ms - performance.now()
    if (earlyMs > 0) await sleep(earlyMs)
    pending.push(call(ms))
  }
  const calls = (await Promise.all(pending)).flat()
  const served = calls.filter(({ ok }) => ok)
  const lastLostMs = Math.max(healedAt, ...calls.filter(({ ok }) => !ok).map(({ dueMs }) => dueMs))
  const finished = await Promise.all(longOnes)
  reply({
    longSucceeded: finished.length > 0 ? finished.filter(Boolean).length / finished.length : undefined,
    succeeded: served.length / calls.length,
    goodput: capacity && served.filter(({ endMs }) => inFault(endMs)).length / ((capacity * faultMs) / 1000),
    recoveryMs: lastLostMs < healedAt + tailMs - 100 ? lastLostMs - healedAt : null,
  })
}

const [role, scenario, ...rest] = process.argv.slice(2)
if (process.argv[1] === import.meta.filename) await { service, client }[role](scenarios[scenario], ...rest)
