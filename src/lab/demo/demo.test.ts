import { stripVTControlCharacters } from 'node:util'
import { expect, test } from 'vitest'
import { axis, bars } from './chart.ts'
import { runDemo } from './demo.ts'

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
