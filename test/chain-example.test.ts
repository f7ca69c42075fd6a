import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { expect, test } from 'vitest'
import { onFreePort } from './support/programs.ts'

test('the example chain starts with one command, and shows what it says', async () => {
  const { stdout } = await onFreePort((port) =>
    promisify(execFile)(process.execPath, ['examples/chain/start.js', '--exit'], {
      env: { ...process.env, PORT: `${port}` },
    }),
  )
  const results = Array.from(stdout.matchAll(/status (\d+), calls to stock: (\d+)/g), (match) =>
    match.slice(1).map(Number),
  )
  expect(results).toEqual([
    [200, 1],
    [200, 2],
    [503, 3],
    [503, 3],
    [504, 1],
  ])
  const { shop, orders, stock } = JSON.parse(stdout.match(/\{.*\}/)[0])
  expect([2000 >= shop, shop > orders, orders > stock, stock > 0]).toEqual([true, true, true, true])
})
