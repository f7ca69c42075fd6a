import { describe, expect, onTestFinished, test } from 'vitest'
import { loadConfig } from '../../src/config/load.ts'
import { startGateway } from '../../src/gateway/gateway.ts'
import { writeFiles } from '../support/files.ts'
import { failing, grpcClient, metadata, serveGrpc, unary } from '../support/grpc.ts'
import { closedServer } from '../support/http.ts'
import { hasNginx, startNginx } from '../support/nginx.ts'
import { onFreePort } from '../support/programs.ts'

const load = (text) => loadConfig(writeFiles({ 'nginx.conf': text }))

test.runIf(hasNginx())('a grpc_pass site serves the same calls as under nginx', async () => {
  const Read = (call, answer) => {
    const { tenant, other, tag } = call.metadata.getMap()
    call.sendMetadata(metadata({ secret: 's', shown: 'yes' }))
    answer(null, { text: JSON.stringify({ host: call.getHost(), tenant, other, tag }) })
  }
  const server = await serveGrpc({ Read, Write: failing(14) })
  const down = new URL((await closedServer()).url).host
  const site = (port) => `
    upstream echo { server ${down}; server ${server.address}; }
    server {
      listen 127.0.0.1:${port} http2;
      proxy_set_header Other proxy; proxy_read_timeout 1ms;
      grpc_set_header Tenant acme; grpc_hide_header secret;
      location /test.Echo/ { grpc_pass echo; }
      location = /test.Echo/Put { grpc_pass grpc://${down}; }
    }`

  async function visit({ url }) {
    const client = grpcClient(new URL(url).host)
    let head: object
    const read = await new Promise((resolve) =>
      client
        .Read({}, metadata({ tag: 'a' }), (error, note) => resolve(error ?? JSON.parse(note.text)))
        .on('metadata', (sent) => {
          head = [sent.get('secret'), sent.get('shown')]
        }),
    )
    const codes = [
      await unary(client, 'Write').catch(({ code }) => code),
      await unary(client, 'Put').catch(({ code }) => code),
    ]
    const chat = client.Chat()
    chat.write({ text: 'hello' })
    const { value } = await chat.iterator({ destroyOnReturn: false }).next()
    chat.end().resume()
    return {
      read,
      head,
      codes,
      chat: value.text,
      writes: server.calls.splice(0).filter(({ method }) => method === 'Write').length,
    }
  }

  const nginx = await startNginx(site)
  onTestFinished(() => nginx.stop())
  const gateway = await onFreePort((port) => startGateway(load(site(port))))
  onTestFinished(() => gateway.close(0))
  const expected = await visit(nginx)
  expect(expected).toMatchObject({ read: { host: 'echo', tenant: 'acme', tag: 'a' }, codes: [14, 14], writes: 1 })
  expect(await visit(gateway)).toEqual(expected)
})

describe('translation', () => {
  test('grpc_ directives apply to grpc_pass, and proxy_ ones to proxy_pass', () => {
    const { routes, upstreams } = load(`
      grpc_read_timeout 1h; grpc_ssl_verify on; grpc_ssl_name api.test; grpc_connect_timeout 3s; proxy_read_timeout 5s;
      grpc_next_upstream error http_503; grpc_socket_keepalive on; grpc_intercept_errors off;
      location /a { grpc_pass grpcs://app:9000; }
      location /b { proxy_pass https://app:9000; }
      location /c { grpc_pass unix:/run/app.sock; }
      location /d { proxy_pass http://app:9001; proxy_http_version 2; }`)
    const [a, b, c, d] = routes.map((route) => ({ ...route, ...upstreams[route.upstream] }))
    expect(a).toMatchObject({
      protocol: 'http2',
      servers: [{ url: 'https://app:9000' }],
      tls: { verify: true, servername: 'api.test' },
      connectTimeoutMs: 3000,
      idleMs: 3_600_000,
      retryOn: ['error', 503],
      bufferRequests: false,
    })
    expect(b).toMatchObject({ protocol: 'http1', tls: { verify: false }, idleMs: 5000, bufferRequests: true })
    expect(c).toMatchObject({ protocol: 'http2', servers: [{ url: 'unix:/run/app.sock' }] })
    expect(d).toMatchObject({ protocol: 'http2', bufferRequests: true })
  })

  test.each([
    ['grpc_pass grpc://app/path;', 'with no path'],
    ['grpc_pass http://app;', 'grpc:// or grpcs://'],
    ['grpc_pass $host;', 'no variable'],
    ['grpc_pass app:1; proxy_pass http://app;', 'not both'],
    ['grpc_pass app:1; grpc_bind 127.0.0.1;', '"grpc_bind" is not supported'],
  ])('%s is refused', (directives, message) => {
    expect(() => load(`location / { ${directives} }`)).toThrow(message)
  })
})
