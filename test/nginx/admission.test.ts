import fc from 'fast-check'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { hasNginx } from '../support/nginx.ts'
import { expectSame, observe, startProxies, startUpstream } from './harness.ts'

const numRuns = Number(process.env.DIFFERENTIAL_RUNS ?? 800)
const SITES = 80

describe.skipIf(!hasNginx())('who is served, beside real nginx', () => {
  let upstream = null
  beforeAll(async () => {
    upstream = await startUpstream('a')
  })
  afterAll(() => upstream?.stop())

  async function proxiesOf(site) {
    const proxies = await startProxies(site)
    onTestFinished(proxies.stop)
    return proxies
  }

  // Few enough that rules and addresses often meet, and with neighbours across each boundary.
  const octet = fc.constantFrom(1, 2, 127, 128, 254)
  const ipv4In = (first) => fc.tuple(first, fc.constantFrom(0, 1), octet).map(([a, c, d]) => `${a}.0.${c}.${d}`)
  const peer = ipv4In(fc.constant(127))
  const ipv4 = ipv4In(fc.constantFrom(10, 11, 127))
  const ipv6 = fc.oneof(
    fc.constantFrom('::1', '2001:db8::1', '2001:DB8:0:0:0:0:0:2', '2001:db8:8000::1', '2001:db9::', '::ffff:a00:1'),
    ipv4.map((address) => `::ffff:${address}`),
  )
  const withBits = (address, ...bits) => fc.tuple(address, fc.constantFrom(...bits)).map((parts) => parts.join(''))
  const range = fc.oneof(
    { arbitrary: withBits(ipv4, '', '/32', '/31', '/25', '/24', '/23', '/8', '/7', '/0'), weight: 2 },
    withBits(ipv6, '', '/127', '/120', '/96', '/33', '/32', '/0'),
  )
  const lines = (line, maxLength) => fc.array(line, { maxLength }).map((all) => all.join(' '))
  const rules = lines(
    fc
      .tuple(
        fc.constantFrom('allow', 'deny'),
        fc.oneof({ arbitrary: range, weight: 5 }, fc.constantFrom('all', 'unix:')),
      )
      .map(([action, whom]) => `${action} ${whom};`),
    5,
  )
  const site = fc.record({
    proxies: lines(
      fc.oneof(range, fc.constant('127.0.0.0/8')).map((proxy) => `set_real_ip_from ${proxy};`),
      4,
    ),
    header: fc.constantFrom(
      '',
      ...['X-Forwarded-For', 'X-Forwarded-For', 'CF-Connecting-IP'].map((name) => `real_ip_header ${name};`),
    ),
    recursive: fc.constantFrom('on', 'off'),
    outer: rules,
    inner: rules,
    blocked: ipv4,
  })

  const hop = fc.oneof(
    { arbitrary: ipv4, weight: 4 },
    { arbitrary: ipv6, weight: 2 },
    withBits(ipv4, ':80', ':0', ':65536', ':'),
    ipv6.map((address) => `[${address}]:443`),
    fc.constantFrom('', 'unknown', '10.0.0', '10.0.0.256', '010.0.0.01', 'fe80::1%eth0', '10.0.0.1/8', '"10.0.0.1"'),
  )
  const line = fc
    .tuple(fc.array(hop, { minLength: 1, maxLength: 4 }), fc.constantFrom(', ', ', ', ',', ' ', ' ,, '))
    .map(([hops, separator]) => hops.join(separator))
  const header = fc.array(line, { minLength: 1, maxLength: 2 })
  const request = fc.record({
    site: fc.nat(SITES - 1),
    path: fc.constantFrom('/inherits', '/own'),
    localAddress: peer,
    headers: fc.record(
      { 'x-forwarded-for': header, 'x-real-ip': header, 'cf-connecting-ip': header },
      { requiredKeys: [] },
    ),
  })

  // Other systems have only one loopback address.
  test.runIf(process.platform === 'linux')('generated rules, addresses and forwarded headers', async () => {
    const sites = fc.sample(site, { seed: 6, numRuns: SITES })
    const proxies = await proxiesOf(
      (port) => `deny 127.0.1.254; add_header X-Client $remote_addr always; proxy_set_header X-Real-IP $remote_addr;
      ${sites
        .map(
          ({ proxies, header, recursive, outer, inner, blocked }, index) => `server {
          listen 127.0.0.1:${port}; server_name site${index}; ${proxies} ${header} real_ip_recursive ${recursive}; ${outer}
          if ($remote_addr = ${blocked}) { return 410; }
          location /inherits { proxy_pass http://${upstream.address}; }
          location /own { ${inner} proxy_pass http://${upstream.address}; } }`,
        )
        .join('\n')}`,
    )
    const tally = { 200: 0, 403: 0, 410: 0, forwarded: 0 }
    const property = fc.asyncProperty(request, async ({ site, headers, ...probe }) => {
      const seen = await expectSame(proxies, { ...probe, headers: { host: `site${site}`, ...headers } })
      tally[seen.status]++
      if (seen.headers['x-client'] !== probe.localAddress) tally.forwarded++
    })
    await fc.assert(property, { seed: 6, numRuns })
    expect(Math.min(tally[200], tally[403], tally.forwarded)).toBeGreaterThan(numRuns / 10)
    expect(tally[410]).toBeGreaterThan(0)
  })

  test('the address from a proxy ends X-Forwarded-For', async () => {
    const proxies = await proxiesOf(
      (port) => `server { listen 127.0.0.1:${port}; set_real_ip_from 127.0.0.1;
        location / { proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; proxy_pass http://${upstream.address}; } }`,
    )
    const seen = await expectSame(proxies, { path: '/', headers: { 'x-real-ip': '192.0.2.1', 'x-forwarded-for': 'a' } })
    expect(seen.body.headers['x-forwarded-for']).toBe('a, 192.0.2.1')
  })

  const limited = () =>
    proxiesOf(
      (port) => `limit_req_zone $binary_remote_addr zone=address:1m rate=1r/m;
      limit_req_zone $http_x_key zone=key:1m rate=1r/m;
      limit_req_zone $server_name zone=paced:1m rate=10r/s;
      server { listen 127.0.0.1:${port}; server_name a; set_real_ip_from 127.0.0.1; limit_req zone=address;
        location /strict { proxy_pass http://${upstream.address}; }
        location /burst { limit_req zone=address burst=3 nodelay; limit_req_status 429; proxy_pass http://${upstream.address}; }
        location /both { limit_req zone=address burst=5 nodelay; limit_req zone=key burst=1 delay=1; proxy_pass http://${upstream.address}; }
        location /denied { deny all; }
        location /returns { return 204; }
        location /paced { limit_req zone=paced burst=5; proxy_pass http://${upstream.address}; } }`,
    )

  test('limit_req lets in and refuses the same requests', async () => {
    const proxies = await limited()
    const asked = fc.record({
      path: fc.constantFrom('/strict', '/burst', '/burst', '/both', '/both', '/denied', '/returns'),
      headers: fc.record(
        { 'x-real-ip': fc.nat(19).map((last) => `192.0.2.${last}`), 'x-key': fc.constantFrom(...'abcdef') },
        { requiredKeys: ['x-real-ip'] },
      ),
    })
    const statuses = new Set()
    for (const probe of fc.sample(asked, { seed: 6, numRuns: 150 })) {
      const { nginx, gateway, yaml } = await proxies.observe(probe)
      const refused = [429, 503].includes(nginx.status)
      const advised = {
        ...nginx,
        headers: { ...nginx.headers, ...(refused && { 'retry-after': expect.stringMatching(/^\d+$/) }) },
      }
      expect([gateway, yaml]).toEqual([advised, advised])
      statuses.add(nginx.status)
    }
    expect([...statuses].sort()).toEqual([200, 204, 403, 429, 503])
  })

  test('without nodelay, a burst is held back to the rate', async () => {
    for (const port of Object.values((await limited()).ports)) {
      const startedAt = performance.now()
      const seen = await Promise.all([1, 2, 3, 4].map(() => observe(port, { path: '/paced' })))
      expect(seen.map(({ status }) => status)).toEqual([200, 200, 200, 200])
      expect(performance.now() - startedAt).toBeGreaterThan(280)
    }
  })
})
