import { readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'
import { stormless } from '../../test/support/cli.ts'
import { writeFiles } from '../../test/support/files.ts'

const simulate = (...args: string[]) => stormless(['simulate', ...args])

test('a printed scenario runs as the built-in one does, and writes its page', async () => {
  const file = writeFiles({ 'mine.yaml': (await simulate('blip', '--print')).stdout })
  const page = join(dirname(file), 'report.html')
  const [mine, builtIn] = await Promise.all([simulate(file, '--html', page), simulate('blip')])
  expect(mine.stdout).toBe(builtIn.stdout)
  expect(mine.stdout).toMatch(/^stormless +100\.0%/m)
  expect(readFileSync(page, 'utf8')).toContain('<h1>blip</h1>')
})

test('--gateway adds a strategy, and --json prints only JSON', async () => {
  const file = writeFiles({ 'g.conf': 'server { listen 8080; location / { proxy_pass http://orders:80; } }' })
  const { facts, runs } = JSON.parse((await simulate('blip', '--gateway', file, '--json', '--seed', '9')).stdout)
  expect(facts).toContain('simulated, seed 9')
  expect(runs.at(-1)).toMatchObject({ name: 'your gateway', description: expect.stringContaining('g.conf') })
})

test('the report opens with a summary, about the figure that the scenario names', async () => {
  const { summary, focus } = JSON.parse((await simulate('outage', '--json')).stdout)
  expect(focus).toBe('amplification')
  expect(summary.slice(0, 3).map(({ label }) => label)).toEqual(['What happened', 'Best load', 'Why'])
})

test.concurrent.each([
  [['metastabel'], 'did you mean "metastable"?'],
  [['missing.yaml'], 'missing.yaml: cannot read the file: it does not exist'],
  [['blip', '--seed', 'x'], 'must be a whole number'],
  [['blip', '--route', '/a'], '--route: needs --gateway'],
  [['blip', '--html', join(import.meta.filename, 'report.html')], 'cannot write the report'],
])('%j fails with its cause', async (args, cause) => {
  expect(await simulate(...args)).toMatchObject({ status: 2, stderr: expect.stringContaining(cause) })
})
