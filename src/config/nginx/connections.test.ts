import { expect, test } from 'vitest'
import { writeFiles } from '../../../test/support/files.ts'
import { loadConfig } from '../load.ts'

function translate(location, upstream = '') {
  const text = `upstream app { server 127.0.0.1:9000; ${upstream} } server { location / { proxy_pass http://app; ${location} } }`
  return loadConfig(writeFiles({ 'site.conf': text }))
}

test.each([
  ['', true],
  ['proxy_request_buffering off;', false],
  ['proxy_request_buffering off; proxy_http_version 1.0;', true],
])('with %j, requests are buffered: %s', (location, buffered) => {
  expect(translate(location).routes[0].bufferRequests).toBe(buffered)
})

test.each([
  ['', '', 0],
  ['keepalive 0;', '', 0],
  ['keepalive 32 local;', '', 60_000],
  ['keepalive 8; keepalive_timeout 3s;', 'proxy_http_version 1.1; proxy_set_header Connection "";', 3000],
  ['keepalive 8;', 'proxy_http_version 1.0;', 0],
  ['keepalive 8;', 'proxy_set_header Connection close;', 0],
  ['keepalive 8;', 'proxy_set_header Connection $connection_upgrade;', 0],
])('with %j and %j, connections are kept for %i ms', (upstream, location, ms) => {
  expect(translate(location, upstream).upstreams.app.keepAliveMs).toBe(ms)
})

test('an unknown proxy_http_version or keepalive is refused', () => {
  expect(() => translate('', 'keepalive 8 global;')).toThrow('must be "local"')
  expect(() => translate('proxy_http_version 3;')).toThrow('must be 1.0, 1.1 or 2')
})
