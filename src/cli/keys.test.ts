import { expect, onTestFinished, test } from 'vitest'
import { stormless } from '../../test/support/cli.ts'
import { durableBackends, PATIENT } from '../../test/support/stores.ts'
import { admit } from '../idempotency/machine.ts'
import { keySettings } from '../idempotency/options.ts'
import { replay } from '../idempotency/reply.ts'
import { openStore } from '../stores/open.ts'

const keys = (store, ...args) => stormless(['keys', ...args], { STORMLESS_STORE: store })

test('an operator lists unknown outcomes and settles them', async () => {
  const { url, stop } = await durableBackends[0].start()
  onTestFinished(stop)
  const settings = keySettings({ store: (await openStore(url)).store, ...PATIENT })
  const ask = (key) => admit(settings, { scope: 'ann', key, fingerprint: 'f', request: 'POST /pay' })
  for (const key of ['paid', 'unpaid']) await (await ask(key)).run.abandon()

  const lines = (await keys(url, 'list', '--step', 'bank')).stdout.trim().split('\n').map(JSON.parse)
  const [paid, unpaid] = lines.sort((a, b) => a.key.localeCompare(b.key))
  expect(paid).toMatchObject({ key: 'paid', request: 'POST /pay', derivedKey: expect.any(String) })
  await keys(url, 'resolve', paid.id, '--status', '201', '--json', '{"id":1}')
  await keys(url, 'resolve', unpaid.id, '--rerun')
  expect(await keys(url, 'resolve', paid.id, '--rerun')).toMatchObject({
    status: 1,
    stderr: expect.stringMatching('not an unknown'),
  })

  expect(replay((await ask('paid')).result)).toMatchObject({ status: 201, body: Buffer.from('{"id":1}') })
  expect((await ask('unpaid')).kind).toBe('run')
})

test('a mistyped file is an error, not an empty list', async () => {
  expect(await keys('sqlite:absent.db', 'list')).toMatchObject({
    status: 1,
    stderr: 'sqlite:absent.db does not exist\n',
  })
})
