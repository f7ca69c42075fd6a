import { readFileSync } from 'node:fs'
import { dirname } from 'node:path'
import fc from 'fast-check'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { writeFiles } from '../support/files.ts'
import { speak } from '../support/gateway.ts'
import { hasNginx } from '../support/nginx.ts'
import { expectSame, observe, reply, startProxies, startUpstream } from './harness.ts'

const numRuns = Number(process.env.DIFFERENTIAL_RUNS ?? 300)
const words = (text: string) => fc.constantFrom(...text.split(/\s+/))
const some = (choices) => fc.record(choices, { requiredKeys: [] })

describe.skipIf(!hasNginx())('the idioms of proxy sites, beside real nginx', () => {
  let upstream = null
  let proxies = null

  beforeAll(async () => {
    upstream = await startUpstream('a')
    const WEBROOT = dirname(writeFiles({ '50x.html': 'sorry', '.well-known/acme-challenge/a-B_1': 'a-B_1.print' }))
    const site = readFileSync(new URL('idioms.conf', import.meta.url), 'utf8')
    proxies = await startProxies((PORT) =>
      site.replace(/@(\w+)@/g, (_, name) => ({ PORT, A: upstream.address, WEBROOT })[name]),
    )
  })
  afterAll(() => Promise.all([proxies?.stop(), upstream?.stop()]))

  const ofEach = (ask) => Promise.all(Object.values(proxies.ports).map(ask))
  async function statusesOf(probes) {
    const statuses = new Set()
    const property = fc.asyncProperty(probes, async (probe) => {
      statuses.add((await expectSame(proxies, probe)).status)
    })
    await fc.assert(property, { seed: 6, numRuns })
    return [...statuses].sort()
  }
  const method = words('GET GET HEAD POST OPTIONS DELETE')

  test('if in a server', async () => {
    const headers = fc.record(
      {
        host: words('certbot.test WWW.certbot.test:80 other.certbot.test guarded.test guarded.test guarded.test'),
        'user-agent': words('curl/8 a-BadBot/1 goodbot'),
        'x-forwarded-proto': words('https https http HTTPS'),
      },
      { requiredKeys: ['host'] },
    )
    const path = words('/ /a?b=1 /cors/x /secret%20one //%73ecret%20one/x /secret')
    expect(await statusesOf(fc.record({ method, path, headers }))).toEqual([200, 301, 403, 404, 410, 'closed'])
  })

  test('if in a location', async () => {
    const path = fc
      .tuple(
        words('/cors/x /cors /pattern/ /answers/ /rewritten/a%20b /shut/ /a/.git/x'),
        words('?v=2 ?a=1&V=2 ?vv=2&v=3 ?b'),
      )
      .map((parts) => parts.join(''))
    const headers = some({
      origin: words('https://app.test http://app.test'),
      'x-flag': words('0 1 00'),
      cookie: fc.constantFrom('beta=on', 'a=1; BETA=x y; beta=z', 'alphabeta=1', 'beta='),
    })
    expect(await statusesOf(fc.record({ method, path, headers }))).toEqual([200, 204, 301, 302, 403, 405])
  })

  test.each(['host', 'url', 'whole', 'fixed', 'group', 'again'])('set, and proxy_pass to a %s', async (form) => {
    const moved = reply({ a: { status: 302, headers: { location: `http://${upstream.address}/x` } } })
    expect(await expectSame(proxies, { path: `/set/${form}/a//b?c=%20` })).toMatchObject({ status: 200 })
    expect(await expectSame(proxies, { path: `/set/${form}/`, headers: moved })).toMatchObject({ status: 302 })
  })

  test('charset and expires', async () => {
    const answer = fc.record({
      status: fc.constantFrom(200, 200, 201, 302, 304, 404, 500),
      headers: some({
        'content-type': fc.constantFrom('text/html', 'TEXT/Plain', 'text/html; charset=latin1', 'application/json'),
        'content-encoding': words('br'),
        'cache-control': fc.constant(['no-store', 'private']),
        expires: fc.constant('Thu, 01 Jan 2004 00:00:00 GMT'),
      }),
    })
    const path = words(`/charset/ /charset/ /charset/types/ /charset/own/ /expires/hour/ /expires/year/ /expires/zero/
      /expires/past/ /expires/epoch/ /expires/max/`)
    const probes = fc.record({ path, headers: answer.map((a) => reply({ a })) })
    expect(await statusesOf(probes)).toEqual([200, 201, 302, 304, 404, 500])
  })

  const raw = (path: string) =>
    ofEach((port) => speak({ url: `http://127.0.0.1:${port}` }, `GET ${path} HTTP/1.1\r\nHost: a\r\n\r\n`))

  test('chunked_transfer_encoding off ends the body with the connection', async () => {
    for (const response of await raw('/unchunked/')) {
      const [head, body] = response.split('\r\n\r\n')
      expect(head).toMatch(/connection: close/i)
      expect(head).not.toMatch(/transfer-encoding|content-length/i)
      expect(JSON.parse(body).url).toBe('/unchunked/')
    }
  })

  test('a header over several lines is what a client unfolds that of nginx to', async () => {
    const request = 'GET /folded/ HTTP/1.0\r\n\r\n'
    const [nginx, ...ours] = await ofEach((port) => speak({ url: `http://127.0.0.1:${port}` }, request))
    const policy = (response) => /content-security-policy: (.*?)\r\n/is.exec(response)[1]
    expect(ours.map(policy)).toEqual(Array(2).fill(policy(nginx).replace(/\n +/, ' ')))
  })

  test('the stock error page gives way to problem+json, with the same status', async () => {
    const broken = { path: '/', method: 'POST', headers: reply({ a: 'reset' }) }
    expect(await ofEach(async (port) => (await observe(port, broken)).status)).toEqual([502, 502, 502])
    expect(await expectSame(proxies, { path: '/50x.html' })).toMatchObject({ status: 404 })
  })

  test.each(['any.test', 'regex.acme.test', 'alias.acme.test'])('ACME tokens on %s', async (host) => {
    for (const [name, method, expected] of [
      ['a-B_1', 'GET', { status: 200, body: 'a-B_1.print' }],
      ['a-B_1', 'HEAD', { status: 200, body: '' }],
      ['a-B_1', 'DELETE', { status: 405 }],
      ['other', 'GET', { status: 404 }],
    ]) {
      const seen = await proxies.observe({ path: `/.well-known/acme-challenge/${name}`, method, headers: { host } })
      expect(seen).toMatchObject({ nginx: expected, gateway: expected, yaml: expected })
    }
  })
})
