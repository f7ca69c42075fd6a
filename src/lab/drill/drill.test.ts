import { randomUUID } from 'node:crypto'
import axios from 'axios'
import axiosRetry from 'axios-retry'
import ky from 'ky'
import pRetry from 'p-retry'
import { describe, expect, onTestFinished, test } from 'vitest'
import { expectOk, startService, withStack } from '../../../test/support/drill.ts'
import { createFetch } from '../../index.ts'
import { guard } from '../../node.ts'
import { faultyServer } from '../faulty-server.ts'
import { runDrill } from './drill.ts'
import { judgeJitter } from './timing.ts'

// These stacks finish retrying before they answer, so there is nothing to wait for afterwards.
const QUICK = { settleMs: 1, faultMs: 20 }

/** The findings by the name of their check. */
async function drill(build, options) {
  const report = await withStack(build, (url, port) =>
    runDrill({ ...QUICK, url, port, ...options, post: options.post && url }),
  )
  return Object.fromEntries(report.findings.map((finding) => [finding.check.split(':')[0], finding]))
}

const finding = (verdict, words = '') => ({ verdict, observed: expect.stringContaining(words) })
const AT_ONCE = { retries: 2, minTimeout: 0 }
const plain = (url) => startService(({ method }) => expectOk(fetch(url, { method })))
const retrying = (url) => startService(({ method }) => pRetry(() => expectOk(fetch(url, { method })), AT_ONCE))

describe('finds real faults', () => {
  test('p-retry around fetch', async () => {
    const only = ['client-errors', 'writes', 'retry-after', 'deadlines']
    const found = await drill(retrying, { only, post: true, retryAfterS: 600 })
    expect(found).toMatchObject({
      'client-errors': finding('fail', 'GET / was sent again after 400'),
      writes: finding('fail', 'POST / was sent again after its connection dropped'),
      'retry-after': finding('fail', '429 with Retry-After: 600 was retried after'),
      deadlines: finding('advice', 'told of no deadline'),
    })
    expect(found.writes.fix).toContain('Idempotency-Key')
  })

  test('axios-retry repeats a POST whose connection dropped, and nothing else', async () => {
    const client = axios.create({ proxy: false })
    axiosRetry(client)
    const build = (url) => startService(({ method }) => client({ url, method }))
    expect(await drill(build, { only: ['client-errors', 'writes'], post: true })).toMatchObject({
      'client-errors': finding('pass'),
      writes: { verdict: 'fail', observed: 'POST / was sent again after its connection dropped.' },
    })
  })

  test('three chained ky clients multiply a call by 27', async () => {
    const layer = (url) => startService(() => ky(url, { retry: { delay: () => 0 }, timeout: false }).text())
    const found = await drill(async (url) => layer(await layer(await layer(url))), { only: ['amplification'] })
    expect(found.amplification).toMatchObject(finding('fail', 'caused 27×'))
  })

  test('a key that is made inside the retry', async () => {
    const write = (url) => fetch(url, { method: 'POST', headers: { 'idempotency-key': randomUUID() } })
    const build = (url) => startService(() => pRetry(() => expectOk(write(url)), AT_ONCE))
    expect(await drill(build, { only: ['writes', 'keys'] })).toMatchObject({
      writes: finding('pass', 'Every write carried'),
      keys: finding('fail', 'keys'),
    })
  })

  test('a fixed timeout does not pass for the deadline', async () => {
    const headers = { 'request-timeout-ms': '2000' }
    const found = await drill((url) => startService(() => expectOk(fetch(url, { headers }))), { only: ['deadlines'] })
    expect(found.deadlines).toMatchObject(finding('fail', 'given 1500 ms, and the dependency was told 2000 ms'))
  })

  test('a repeat that comes after the entry has answered, and before Retry-After has passed', async () => {
    // It tries again later by itself, as a job queue does.
    const build = (url) =>
      startService(() =>
        expectOk(fetch(url)).catch((error) => {
          setTimeout(() => expectOk(fetch(url)).catch(() => {}), 300)
          throw error
        }),
      )
    const found = await drill(build, { only: ['retry-after'], retryAfterS: 600 })
    expect(found['retry-after']).toMatchObject(finding('fail', '429 with Retry-After: 600 was retried after'))
  })

  test('a breaker that stays open', async () => {
    let isOpen = false
    const build = (url) => startService(() => (isOpen ? Promise.reject() : expectOk(fetch(url))))
    const options = { only: ['recovery'], faults: ['outage'], maxRecoveryMs: 0 }
    // It opens as the check begins, so that the result does not depend on a call arriving during the fault.
    const report = await withStack(build, (url, port) =>
      runDrill({ ...QUICK, ...options, url, port }, (label) => {
        isOpen = label === 'recovery'
      }),
    )
    expect(report.findings).toMatchObject([finding('fail', 'still failing')])
    expect(report.runs).toMatchObject([{ name: 'outage', figures: { recoveryMs: null } }])
  })
})

test('passes a guarded service that uses createFetch', async () => {
  const retryingFetch = createFetch({ deadlineMs: 25_000, backoff: { baseMs: 1 } })
  const call = (url, { method, headers }) => retryingFetch(url, { method, idempotencyKey: headers['idempotency-key'] })
  const build = (url) => startService((request) => expectOk(call(url, request)), { middleware: guard() })
  const found = await drill(build, { skip: ['jitter', 'load', 'recovery'], post: true, retryAfterS: 1 })
  expect(Object.values(found)).toMatchObject(Array(6).fill(finding('pass')))
})

test("another proxy's timeout header gets advice", async () => {
  const headers = { 'x-envoy-expected-rq-timeout-ms': '2000' }
  const found = await drill((url) => startService(() => expectOk(fetch(url, { headers }))), { only: ['deadlines'] })
  expect(found.deadlines).toMatchObject({ ...finding('advice', 'told 2000 ms'), fix: expect.any(String) })
})

test('what it could not see is not a pass', async () => {
  expect(await drill(plain, { only: ['writes', 'keys', 'jitter'] })).toMatchObject({
    writes: finding('not-observed', '--post'),
    keys: finding('not-observed', '--post'),
    jitter: finding('not-observed', 'did not retry'),
  })
})

test('several requests a call, and paths that are ignored, are not taken for retries', async () => {
  const build = (url) =>
    startService(async () => {
      await fetch(`${url}health`).then((response) => response.text())
      const results = await Promise.allSettled([1, 2, 3].map((id) => expectOk(fetch(`${url}items?id=${id}`))))
      if (results.some(({ status }) => status === 'rejected')) throw new Error('failed')
    })
  expect(await drill(build, { only: ['client-errors', 'amplification'], ignore: ['/health'] })).toMatchObject({
    'client-errors': finding('pass'),
    amplification: finding('pass', 'caused 1×'),
  })
})

test('times a dozen retries to judge jitter', async () => {
  expect((await drill(retrying, { only: ['jitter'] })).jitter.observed).toContain('12 first retries came')
})

test('refuses a port that is taken', async () => {
  const { url, port, close } = await faultyServer()
  onTestFinished(close)
  await expect(runDrill({ url, port })).rejects.toThrow('Stop the real dependency first')
})

test.each([
  ['fail', 'a fixed wait', [300, 301, 300, 302, 301, 300, 303, 301, 300, 302, 301, 300], 2],
  ['fail', 'a fixed wait, with some stalls', [300, 301, 480, 302, 301, 390, 303, 700, 300, 350, 301, 420], 2],
  ['fail', 'no wait', [1, 2, 1, 3, 2, 1, 2, 9, 1, 2, 2, 1], 2],
  ['pass', 'full jitter', [12, 480, 233, 97, 350, 161, 405, 58, 290, 199, 444, 130], 2],
  ['pass', 'a quarter of jitter', [380, 495, 433, 399, 462, 415, 476, 388, 447, 424, 488, 407], 2],
  ['not-observed', 'a machine too busy to tell', [310, 380, 345, 420, 333, 362, 505, 321, 399, 354, 440, 371], 10],
])('jitter: %s for %s', (verdict, _, waitsMs, noiseMs) => {
  const transitsMs = waitsMs.map((_, index) => index * noiseMs)
  expect(judgeJitter(waitsMs, transitsMs).verdict).toBe(verdict)
})
