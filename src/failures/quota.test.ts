import express from 'express'
import { rateLimit } from 'express-rate-limit'
import { expect, onTestFinished, test, vi } from 'vitest'
import { serve } from '../../test/support/http.ts'
import { classifyStatus } from './classify-status.ts'
import { readQuota } from './quota.ts'

const NOW = Date.parse('2030-01-01T00:00:00.400Z')
const SECOND = Math.floor(NOW / 1000)
const date = (offsetS = 0) => new Date((SECOND + offsetS) * 1000).toUTCString()
const legacy = (remaining, reset, more) => ({ 'x-ratelimit-remaining': remaining, 'x-ratelimit-reset': reset, ...more })

function reader(headers) {
  const now = vi.spyOn(Date, 'now').mockReturnValue(NOW)
  onTestFinished(() => now.mockRestore())
  return (name) => headers[name]?.toString()
}

test.each([
  [{ ratelimit: '"a";r=9;t=1, "r=0;t=9, b";r=5;t=30;pk=:cj0w:, "c";r=5;t=2' }, 30_000],
  [legacy('5.0', '1.5'), 1500],
  [legacy(5, SECOND + 30), 29_600],
  [legacy(5, NOW + 30_000), 30_000],
  [legacy(5, '2030-01-01T00:00:30Z'), 29_600],
  [legacy(5, date(30), { date: date() }), 29_600],
  [legacy(5, SECOND + 3630, { date: date(3600) }), 30_000],
  [legacy(5, SECOND - 10), 0],
])('%o leaves 5 for %i ms', (headers, resetMs) => {
  expect(readQuota(reader(headers))).toEqual({ remaining: 5, resetMs })
})

test.each([
  {},
  { ratelimit: '"a";r=5' },
  { ratelimit: '"a";r=-1;t=5' },
  { ratelimit: '"a;r=1;t=5' },
  legacy('many', 5),
  legacy(5, 'in 5'),
  legacy(5, -1),
  legacy(5, '9'.repeat(400)),
])('%o says nothing', (headers) => {
  expect(readQuota(reader(headers))).toBeUndefined()
})

test.each([
  [429, legacy(0, 30), 30_000],
  [429, { 'x-ratelimit-reset': 30 }, 30_000],
  [403, legacy(0, 30), 30_000],
  [429, legacy(0, 30, { 'retry-after': 2 }), 2000],
  [429, legacy(7, 30), undefined],
  [503, legacy(0, 30), undefined],
])('%i with %o asks for a wait of %s ms', (status, headers, retryAfterMs) => {
  expect(classifyStatus(status, reader(headers))).toMatchObject({ retryAfterMs })
})

test('a 403 with quota left is no rate limit', () => {
  expect(classifyStatus(403, reader(legacy(7, 30)))).toBeUndefined()
})

test.each([false, 'draft-6', 'draft-7', 'draft-8'])('express-rate-limit is understood: %s', async (standardHeaders) => {
  const limit = rateLimit({ windowMs: 600_000, limit: 10, standardHeaders, legacyHeaders: !standardHeaders })
  const { headers } = await fetch((await serve(express().use(limit, (_, response) => response.end()))).url)
  expect(readQuota((name) => headers.get(name))).toEqual({ remaining: 9, resetMs: expect.closeTo(600_000, -4) })
})
