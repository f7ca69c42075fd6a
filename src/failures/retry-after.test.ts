import { afterEach, expect, test, vi } from 'vitest'
import { readRetryAfterMs } from './retry-after.ts'

const read = (headers) => readRetryAfterMs((name) => headers[name])
afterEach(() => vi.unstubAllEnvs())

test.each(['7', ' 7 ', 'Sun, 06 Nov 1994 08:49:37 GMT', 'Sunday, 06-Nov-94 08:49:37 GMT', 'Sun Nov  6 08:49:37 1994'])(
  "'%s' is judged against the response's Date, in any time zone",
  (value) => {
    vi.stubEnv('TZ', 'Asia/Tokyo')
    expect(read({ 'retry-after': value, date: 'Sun, 06 Nov 1994 08:49:30 GMT' })).toBe(7000)
  },
)

test('with no Date, our own clock judges', () => {
  const ms = read({ 'retry-after': new Date(Date.now() + 3_600_000).toUTCString() })
  expect(Math.round(ms / 600_000)).toBe(6)
})

test('retry-after-ms is the more exact of the two', () => {
  expect(read({ 'retry-after': '1', 'retry-after-ms': '250.5' })).toBe(250.5)
})

test.each(['-3', 'soon', '0', '', '1e3', 'May 2099', 'Sun, 06 Nov 1994 08:49:37 GMT'])(
  "'%s' asks for nothing",
  (value) => {
    expect(read({ 'retry-after': value })).toBeUndefined()
  },
)
