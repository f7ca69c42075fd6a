import { expect, test } from 'vitest'
import { stormless } from '../../test/support/cli.ts'

test.each([
  ['gatway', 2, /Did you mean gateway/],
  ['gateway', 2, /missing required argument/],
  ['check a.yaml --bogus', 2, /unknown option/],
  ['keys list', 2, /required option/],
  ['keys resolve 1 --store sqlite:a', 2, /Say what happened/],
  ['keys list --help', 0, /^$/],
])('stormless %s exits with %i', async (line, status, message) => {
  const result = await stormless(line.split(' '), { STORMLESS_STORE: undefined })
  expect(result).toMatchObject({ status, stderr: expect.stringMatching(message) })
})
