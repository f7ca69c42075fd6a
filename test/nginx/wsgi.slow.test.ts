// Real WSGI servers behind real nginx, and behind the gateway on the same file. WSGI_BURSTS makes the run longer.
import { createHash, randomBytes } from 'node:crypto'
import { connect } from 'node:http2'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, onTestFinished, test } from 'vitest'
import { loadConfig } from '../../src/config/load.ts'
import { startGateway } from '../../src/gateway/gateway.ts'
import { writeCertificate } from '../support/certificate.ts'
import { writeFiles } from '../support/files.ts'
import { ask, gatewayTo } from '../support/gateway.ts'
import { hasNginx, startNginx } from '../support/nginx.ts'
import {
  findProgram,
  freePort,
  isInstalled,
  launch,
  onFreePort,
  scratchFolder,
  terminate,
} from '../support/programs.ts'

const BURSTS = Number(process.env.WSGI_BURSTS ?? 2)
const [gunicorn, uwsgi] = ['gunicorn', 'uwsgi'].map((name) => findProgram(name))
const hasServers = () =>
  isInstalled(gunicorn && uwsgi, 'gunicorn or uWSGI', 'apt install gunicorn uwsgi-plugin-python3')

const SERVERS = {
  gunicorn: (address) => [gunicorn, `-b ${address} wsgi_app`, /Booting worker/],
  // With threads it keeps connections alive, and closes them after 2 s without notice.
  'gunicorn with threads': (address) => [gunicorn, `-b ${address} --threads 4 wsgi_app`, /Booting worker/],
  // It closes after each answer without notice.
  uWSGI: (address) => [uwsgi, `--plugin python3 --http-socket ${address} -L -w wsgi_app`, /spawned uWSGI worker/],
}

const startServer = (name) =>
  onFreePort(async (port) => {
    const [program, args, ready] = SERVERS[name](`127.0.0.1:${port}`)
    const env = { ...process.env, PYTHONDONTWRITEBYTECODE: '1' }
    const child = await launch(program, args.split(' '), ready, { cwd: import.meta.dirname, env })
    onTestFinished(() => terminate(child, 'SIGINT'))
    return `127.0.0.1:${port}`
  })

async function startBoth(address) {
  const { cert, key } = writeCertificate(scratchFolder('wsgi'), 'app.test')
  const start = async (run) => {
    const secure = await freePort()
    const site = (port) => `upstream app { server ${address}; keepalive 8; }
      server {
        listen 127.0.0.1:${port}; listen 127.0.0.1:${secure} ssl http2;
        ssl_certificate ${cert}; ssl_certificate_key ${key}; client_max_body_size 10m;
        location / { proxy_pass http://${address}; }
        location /kept/ { proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""; }
      }`
    const { url, stop } = await run(site)
    onTestFinished(stop)
    return { url, secureUrl: `https://127.0.0.1:${secure}` }
  }
  const runGateway = async (site) => {
    const gateway = await startGateway(loadConfig(writeFiles({ 'site.conf': site(await freePort()) })))
    return { url: gateway.urls.find((url) => url.startsWith('http:')), stop: () => gateway.close(0) }
  }
  return { nginx: await onFreePort(() => start(startNginx)), gateway: await onFreePort(() => start(runGateway)) }
}

const digest = (body) => `${body.length} ${createHash('sha1').update(body).digest('hex')}`
const post = async (proxy, path, body, headers) => (await ask(proxy, path, { method: 'POST', body, headers })).text

async function postOverHttp2({ secureUrl }, body) {
  const session = connect(secureUrl, { rejectUnauthorized: false })
  return text(session.request({ ':method': 'POST' }).end(body)).finally(() => session.close())
}

/** Each burst begins about when gunicorn closes the connections of the last. Gives the answers that were wrong. */
async function lostInBursts(proxy, path) {
  const lost = []
  const client = async (index) => {
    for (let burst = 0; burst < BURSTS; burst++) {
      if (burst > 0) await sleep(1990 + index * 10)
      for (let count = 0; count < 15; count++) {
        const body = randomBytes(100)
        const answer = await post(proxy, path, body)
        if (answer !== digest(body)) lost.push(answer)
      }
    }
  }
  await Promise.all([0, 1, 2, 3].map(client))
  return lost
}

describe.skipIf(!hasNginx() || !hasServers()).each(Object.keys(SERVERS))('%s', (name) => {
  test('gets every body whole, as from nginx', { timeout: 60_000 + BURSTS * 3000 }, async () => {
    const address = await startServer(name)
    const { nginx, gateway } = await startBoth(address)
    for (const body of [0, 13, 100_000, 3_000_000].map((size) => randomBytes(size))) {
      for (const proxy of [nginx, gateway]) {
        expect(await post(proxy, '/', body, { 'transfer-encoding': 'chunked' })).toBe(digest(body))
        expect(await postOverHttp2(proxy, body)).toBe(digest(body))
      }
    }

    const runs = {
      nginx: [nginx, '/'],
      gateway: [gateway, '/'],
      'gateway with keepalive': [gateway, '/kept/'],
      'gateway on YAML': [await gatewayTo(`http://${address}`), '/'],
    }
    const lost = await Promise.all(Object.values(runs).map((run) => lostInBursts(...run)))
    expect(lost.flatMap((answers, index) => answers.map((answer) => [Object.keys(runs)[index], answer]))).toEqual([])
  })
})
