import { readFileSync } from 'node:fs'
import fc from 'fast-check'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { writeCertificate } from '../support/certificate.ts'
import { hasNginx } from '../support/nginx.ts'
import { scratchFolder } from '../support/programs.ts'
import { expectSame, reply, startProxies, startUpstream } from './harness.ts'

const numRuns = Number(process.env.DIFFERENTIAL_RUNS ?? 400)

describe.skipIf(!hasNginx())('beside real nginx', () => {
  let upstreams = []
  let proxies = null

  beforeAll(async () => {
    upstreams = await Promise.all(['a', 'b'].map(startUpstream))
    const site = readFileSync(new URL('site.conf', import.meta.url), 'utf8')
    const [A, B] = upstreams.map(({ address }) => address)
    proxies = await startProxies((PORT) =>
      site.replace(/@(\w+)@/g, (_, name) => ({ PORT, A, B, CLOSED: upstreams[0].closedAddress })[name]),
    )
  })
  afterAll(() => Promise.all([proxies, ...upstreams].map((running) => running?.stop())))

  const prefix = fc.constantFrom(
    ...`/ /raw/ /strip/ /strip/deep/ /bare /exact /both/ /first/ /case/ /CASE/ /groups/ab/12 /whole/ /fixed/ /rewrite/
      /rewrite/a/ /rewrite/b/ /rewrite/x/ /cut/ /cut/a /headers/ /relative/ /only/ /health /forbidden /teapot /moved /away
      /drop /raw /strip /strip/deep /both /relative //strip/ /%73trip/ /strip%2F`.split(/\s+/),
  )
  const piece = fc.constantFrom(
    ...`a b x / / // . .. /./ /../ %2e %2E%2e %2F %2f %20 %25 %2525 %3F %23 %41 %C3%A9 %FF %7F %09 %5C %22 + & = ; : @ , ~ !
      $ ' ( * [ ] | ^ { \\ " < \` .json .txt raw strip %zz %00`.split(/\s+/),
  )
  const query = fc.constantFrom('', '', '?a=1', '?a=%20b+c&d=%2F&&e', '?/../x?y', '?%zz=\'"|')
  // nginx encodes characters that no URL may hold only in a path that has some escape already.
  const withEscape = (path: string) => (/["<\\^`{|]/.test(path) ? `${path}%41` : path)
  const path = fc
    .tuple(prefix, fc.array(piece, { maxLength: 5 }), query)
    .map(([prefix, pieces, query]) => withEscape(prefix + pieces.join('')) + query)
    // The gateway refuses what some servers would take for `..`.
    .filter((path) => !/\.\.[;\\]|\\\.\./.test(path.replace(/%2e/gi, '.').replaceAll('%5C', '\\')))

  test('generated paths', async () => {
    const statuses = new Set()
    const property = fc.asyncProperty(path, async (path) => {
      statuses.add((await expectSame(proxies, { path })).status)
    })
    await fc.assert(property, { seed: 6, numRuns })
    expect([...statuses]).toEqual(expect.arrayContaining([200, 204, 301, 302, 308, 400, 403, 404, 418, 'closed']))
  })

  const some = (headers) => fc.subarray(Object.entries(headers)).map(Object.fromEntries)
  const sent = some({
    authorization: 'Bearer t',
    cookie: 'a=1; b=2',
    origin: 'https://app.test',
    accept: ['text/plain', '*/*'],
    'accept-encoding': 'gzip',
    'x-custom': 'one,  two',
    'x-empty': '',
    'x-inherited': 'no',
    'x-forwarded-for': '203.0.113.9',
    'x-forwarded-proto': 'https',
    forwarded: 'for=203.0.113.9',
    'idempotency-key': 'k',
    traceparent: '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01',
    'keep-alive': 'timeout=5',
    under_score: '1',
    'dot.ted': '1',
  })
  const answered = some({
    'set-cookie': ['a=1; Path=/', 'b=2'],
    'cache-control': 'max-age=1',
    etag: '"1"',
    server: 'inner',
    'x-powered-by': 'inner',
    'x-frame-options': 'SAMEORIGIN',
    'x-accel-expires': '1',
    'x-accel-buffering': 'no',
    'x-pad': 'x',
    under_score: '1',
  })
  const location = fc.constantFrom(
    'http://app/x?y',
    'http://app/base/x',
    'http://inner/x',
    'http://apple/',
    '/x',
    undefined,
  )
  const exchange = fc.record({
    path: fc.constantFrom(
      ...'/raw/x /strip/x?q /bare/x /headers/x?q=1 /redirects/ /untouched/ /relative/ /only/x /small/'.split(' '),
    ),
    method: fc.constantFrom('GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS'),
    host: fc.constantFrom(
      ...'main.test Main.Test.:81 [::1]:80 a.b.wild.test exact.wild.test wild.test front.x.y dotted.test a.dotted.test'.split(
        ' ',
      ),
    ),
    bytes: fc.constantFrom(0, 1, 1024, 1025),
    status: fc.constantFrom(200, 201, 202, 204, 301, 302, 304, 401, 404, 500),
    sent,
    answered,
    location,
  })

  test('generated methods, hosts, headers and answers', async () => {
    const property = fc.asyncProperty(
      exchange,
      async ({ path, method, host, bytes, status, sent, answered, location }) => {
        const headers = { host, ...sent, ...reply({ '*': { status, headers: { ...answered, location } } }) }
        await expectSame(proxies, {
          path,
          method,
          headers,
          body: method.startsWith('P') ? 'x'.repeat(bytes) : undefined,
        })
      },
    )
    await fc.assert(property, { seed: 6, numRuns })
  })

  const post = { method: 'POST', body: 'order' }
  const unavailable = { headers: reply({ a: { status: 503 } }) }
  const reset = { headers: reply({ a: 'reset' }) }
  const upgrade = { headers: { connection: 'Upgrade', upgrade: 'websocket' } }

  test.each([
    ['an unlisted 503 is the answer', '/failover/default/', unavailable, 503],
    ['a listed 503 fails over', '/failover/listed/', unavailable, 200],
    ['but not for a POST', '/failover/listed/', { ...unavailable, ...post }, 503],
    ['nor with one try', '/failover/once/', unavailable, 503],
    ['a listed 404 fails over', '/failover/missing/', { headers: reply({ a: { status: 404 } }) }, 200],
    ['and the last one is the answer', '/failover/missing/', { headers: reply({ '*': { status: 404 } }) }, 404],
    ['a reset fails over', '/failover/default/', reset, 200],
    ['but not for a POST', '/failover/default/', { ...reset, ...post }, 502],
    ['nor when that is off', '/failover/off/', reset, 502],
    ['an unlisted timeout is 504', '/failover/slow/', { headers: reply({ a: 'hang' }) }, 504],
    ['a refused POST fails over', '/failover/refused/', post, 200],
    ['but not with one try', '/failover/spare/', post, 502],
    ['no server is 502', '/failover/dead/', {}, 502],
    ['a body of 1 MiB passes', '/raw/', { ...post, body: 'x'.repeat(2 ** 20) }, 200],
    ['a larger one is 413', '/raw/', { method: 'POST', headers: { 'content-length': `${2 ** 20 + 1}` } }, 413],
    [
      'so is a chunked one',
      '/small/',
      { ...post, body: 'x'.repeat(1025), headers: { 'transfer-encoding': 'chunked' } },
      413,
    ],
    [
      '20 KiB of headers pass',
      '/health',
      { headers: { a: 'x'.repeat(7000), b: 'x'.repeat(7000), c: 'x'.repeat(7000) } },
      200,
    ],
    ['a WebSocket needs its lines', '/raw/', upgrade, 200],
    ['and passes with them', '/socket/', upgrade, 101],
    ['as does a plain request', '/socket/', {}, 200],
  ])('%s (%s)', async (_, path, probe, status) => {
    expect(await expectSame(proxies, { path, ...probe })).toMatchObject({ status })
  })

  test.each([
    [
      'a POST is not sent twice',
      { path: '/failover/unsafe/', ...unavailable, ...post },
      { status: 200 },
      { status: 503 },
    ],
    ['a bare { is encoded', { path: '/strip/{' }, { body: { url: '/{' } }, { body: { url: '/%7B' } }],
    ['no location is 404 for any method', { path: '/none', method: 'DELETE' }, { status: 405 }, { status: 404 }],
    ['a disguised .. is refused', { path: '/strip/..;/x' }, { body: { url: '/..;/x' } }, { status: 400 }],
    ['a line break in a path is refused', { path: '/strip/a%0Ab' }, { status: 200 }, { status: 400 }],
    [
      'a path cannot leave its prefix',
      { path: '/lax../secret' },
      { body: { url: '/open/../secret' } },
      { status: 400 },
    ],
    [
      'a header named in Connection stays behind',
      { path: '/raw/', headers: { connection: 'x-hop', 'x-hop': '1' } },
      { body: { headers: { 'x-hop': '1' } } },
      { body: { headers: expect.not.objectContaining({ 'x-hop': '1' }) } },
    ],
    [
      'X-Accel-Redirect is hidden, not followed',
      { path: '/raw/', headers: reply({ a: { headers: { 'x-accel-redirect': '/teapot' } } }) },
      { status: 418 },
      { status: 200, headers: expect.not.objectContaining({ 'x-accel-redirect': '/teapot' }) },
    ],
  ])('on purpose, %s', async (_, probe, nginx, gateway) => {
    expect(await proxies.observe(probe)).toMatchObject({ nginx, gateway, yaml: gateway })
  })

  test('TLS picks the same certificate and site', async ({ onTestFinished }) => {
    const folder = scratchFolder('certificates')
    const server = (name: string, port: number) => `server { listen 127.0.0.1:${port} ssl; server_name ${name};
      ssl_certificate ${folder}/${name}.pem; ssl_certificate_key ${folder}/${name}.key;
      location /api/ { proxy_pass http://${upstreams[0].address}/${name}/; proxy_set_header X-Forwarded-Proto $scheme; } }`
    const names = ['one.test', 'two.test']
    for (const name of names) writeCertificate(folder, name)
    const secure = await startProxies((port) => names.map((name) => server(name, port)).join('\n'))
    onTestFinished(secure.stop)

    for (const [host, certificate] of [
      ['two.test', 'two.test'],
      ['one.test', 'one.test'],
      ['other.test', 'one.test'],
    ]) {
      for (const path of ['/api/x', '/api']) {
        expect(await expectSame(secure, { path, servername: host, headers: { host } })).toMatchObject({ certificate })
      }
    }
  })
})
