import { describe, expect, onTestFinished, test } from 'vitest'
import { hasNginx } from '../support/nginx.ts'
import { observe, reply, startProxies, startUpstream } from './harness.ts'

const byAddress = (client: number, visit: number) => ({ 'x-real-ip': `10.1.${client}.${visit}` })
const byCookie = (client: number, visit: number) => ({ cookie: `seen=${visit}; id=${client}` })

// Which server a key gets is each proxy's own choice, so only what they promise is compared.
describe.skipIf(!hasNginx())('a client keeps to one server, as behind real nginx', () => {
  test.each([
    ['ip_hash', byAddress],
    ['hash $cookie_id', byCookie],
    ['least_conn; hash "$host $cookie_id" consistent', byCookie],
  ])('%s', async (method, headersOf) => {
    const [a, b] = await Promise.all(['a', 'b'].map(startUpstream))
    const proxies = await startProxies(
      (port) => `upstream app { ${method}; server ${a.address}; server ${b.address}; }
      server { listen 127.0.0.1:${port}; set_real_ip_from 127.0.0.1; location / { proxy_pass http://app; } }`,
    )
    onTestFinished(() => Promise.all([proxies, a, b].map((each) => each.stop())))

    const homes = {}
    for (const [name, port] of Object.entries(proxies.ports)) {
      const serversOn = (visit: number, extra = {}) =>
        Promise.all(
          Array.from({ length: 24 }, async (_, client) => {
            const seen = await observe(port, { path: '/', headers: { ...headersOf(client, visit), ...extra } })
            return seen.headers['x-upstream']
          }),
        )
      homes[name] = await serversOn(1)
      expect(new Set(homes[name])).toEqual(new Set('ab'))
      expect(await serversOn(2)).toEqual(homes[name])
      expect(new Set(await serversOn(3, reply({ a: 'reset' })))).toEqual(new Set('b'))
    }
    expect(homes.yaml).toEqual(homes.gateway)
  })
})
