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

test('an unknown proxy_http_version is refused', () => {
  expect(() => translate('proxy_http_version 3;')).toThrow('must be 1.0, 1.1 or 2')
})
