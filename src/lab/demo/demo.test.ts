import { stripVTControlCharacters } from 'node:util'
import { expect, test } from 'vitest'
import { until } from '../../../test/support/waiting.ts'
import { axis, bars } from './chart.ts'
import { runDemo } from './demo.ts'
import { runLive } from './live.ts'

test('fails over four times, and measures both clients', async () => {
  const lines = []
  const storm = { label: 'Brief', question: 'Lost?', fault: { kind: 'error', atMs: 100, forMs: 100 }, durationMs: 400 }
  await runDemo((line) => lines.push(stripVTControlCharacters(line)), [storm])
  const output = lines.join('\n')
  expect(output.match(/GET \/resilient\/x +200 orders-v1/g)).toHaveLength(4)
  expect(output).toContain('via flaky (503), then orders-v1')
  expect(output).toMatch(/naive +\d+ of 32 /)
  expect(output).toMatch(/stormless +\d+ of 32 /)
})

test('bars share a scale, and a small value still shows', () => {
  expect(bars([0, 0.1, 50, 75, 100], 100, 2)).toEqual(['   ▄█', ' ▁███'])
  expect(axis(6, 1.5, 3.2)).toBe('┄━━━┄┄')
})

test('the live demo points at a status page that counts its calls', async () => {
  const stop = new AbortController()
  const lines = []
  const running = runLive((line) => lines.push(stripVTControlCharacters(line)), stop.signal, 50)
  await until(() => expect(lines.join()).toContain('one server answers 503'))
  const status = await fetch(new URL('/metrics', lines[0].match(/http:\S+/)[0])).then((response) => response.text())
  stop.abort()
  await running
  expect(status).toMatch(/calls_total\{.*orders.*\} [1-9]/)
})
