import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Claim, KeyRecord, Store } from '../idempotency/store.ts'

export interface StoreCheck {
  name: string
  /** Rejects if the store breaks the rule. It uses ids of its own, and leaves some records behind. */
  run(store: Store): Promise<void>
}

const LONG_MS = 600_000
const PATIENCE_MS = 10_000
const RESULT = '{"result":1}'

const newClaim = (changes?: Partial<Claim>): Claim => ({
  owner: randomUUID(),
  value: JSON.stringify({ started: randomUUID() }),
  leaseMs: LONG_MS,
  ...changes,
})

function expectRecord(record: KeyRecord | undefined, state: KeyRecord['state'], { owner, value }: Claim) {
  assert.deepEqual({ state: record?.state, owner: record?.owner, value: record?.value }, { state, owner, value })
}

async function untilState(store: Store, id: string, state: KeyRecord['state'] | undefined) {
  const giveUpAt = performance.now() + PATIENCE_MS
  while ((await store.read(id))?.state !== state) {
    assert.ok(performance.now() < giveUpAt, `The record never became ${state ?? 'absent'}`)
    await sleep(5)
  }
}

async function expectOneWinner(store: Store, id: string, changes?: Partial<Claim>) {
  const claims = Array.from({ length: 50 }, () => newClaim(changes))
  const records = await Promise.all(claims.map((claim) => store.claim(id, claim)))
  const winners = claims.filter((claim, index) => records[index]?.owner === claim.owner)
  assert.equal(winners.length, 1, `${winners.length} claims won`)
  expectRecord(await store.read(id), 'running', winners[0] as Claim)
}

/** A rule about an id that `first` has claimed, and whose record is now in the state given. */
function given(
  state: KeyRecord['state'] | 'expired',
  rule: string,
  check: (store: Store, id: string, first: Claim) => Promise<void>,
): StoreCheck {
  return {
    name: `${state} record: ${rule}`,
    async run(store) {
      const id = randomUUID()
      const first = newClaim(state === 'unknown' ? { leaseMs: 1 } : {})
      assert.equal((await store.claim(id, first))?.owner, first.owner, 'The first claim did not win')
      if (state === 'finished' || state === 'expired') {
        first.value = RESULT
        assert.equal(await store.finish(id, first.owner, RESULT, state === 'expired' ? 1 : LONG_MS), true)
      }
      await untilState(store, id, state === 'expired' ? undefined : state)
      await check(store, id, first)
    },
  }
}

const STATES = ['running', 'unknown', 'finished'] as const

/**
 * The rules that every store must keep, for any test runner.
 *
 * @example
 * for (const { name, run } of storeConformance) test(name, () => run(myStore))
 */
export const storeConformance: readonly StoreCheck[] = [
  { name: 'no record: one of 50 claims wins', run: (store) => expectOneWinner(store, randomUUID()) },
  {
    name: 'no record: renewing, finishing and releasing make none',
    async run(store) {
      const [id, owner] = [randomUUID(), randomUUID()]
      assert.equal(await store.renew(id, owner, LONG_MS), false)
      assert.equal(await store.finish(id, owner, RESULT, LONG_MS), false)
      await store.release(id, owner)
      assert.equal(await store.read(id), undefined)
    },
  },
  ...STATES.flatMap((state) => [
    given(state, 'another claim gets it back', async (store, id, first) => {
      expectRecord(await store.claim(id, newClaim()), state, first)
      expectRecord(await store.claim(id, newClaim({ replacing: randomUUID() })), state, first)
    }),
    given(state, 'only its owner can change it', async (store, id, first) => {
      const stranger = randomUUID()
      assert.equal(await store.renew(id, stranger, LONG_MS), false)
      assert.equal(await store.finish(id, stranger, '{}', LONG_MS), false)
      await store.release(id, stranger)
      expectRecord(await store.read(id), state, first)
    }),
    given(state, state === 'unknown' ? 'is listed' : 'is not listed', async (store, id) => {
      assert.equal((await store.unknown()).includes(id), state === 'unknown')
    }),
    given(state, state === 'unknown' ? 'one of 50 replaces it' : 'cannot be replaced', async (store, id, first) => {
      const replacing = first.owner
      if (state !== 'unknown') return expectRecord(await store.claim(id, newClaim({ replacing })), state, first)
      await expectOneWinner(store, id, { replacing })
      assert.equal(await store.finish(id, first.owner, RESULT, LONG_MS), false)
    }),
  ]),
  given('running', 'its own claim, sent again, still wins', async (store, id, first) => {
    expectRecord(await store.claim(id, first), 'running', first)
  }),
  given('running', 'releasing frees the id', async (store, id, first) => {
    await store.release(id, first.owner)
    await expectOneWinner(store, id)
  }),
  given('running', 'a lease renewed for 0 ms runs out', async (store, id, first) => {
    assert.equal(await store.renew(id, first.owner, 0), true)
    await untilState(store, id, 'unknown')
  }),
  given('running', 'ids that differ in case are different', async (store, id) => {
    await store.claim(`${id}a`, newClaim())
    assert.equal(await store.read(`${id}A`), undefined)
  }),
  given('running', 'a large value with any characters comes back the same', async (store, id, first) => {
    const value = JSON.stringify(['\0 \r\n\'"\\ $1 ? %s é 😀 \ud800', 'x'.repeat(1_500_000)])
    await store.finish(id, first.owner, value, LONG_MS)
    assert.ok((await store.claim(id, newClaim()))?.value === value, 'The value changed')
  }),
  given('unknown', 'its owner can still renew it', async (store, id, first) => {
    assert.equal(await store.renew(id, first.owner, LONG_MS), true)
    expectRecord(await store.read(id), 'running', first)
  }),
  given('unknown', 'its owner can still finish it', async (store, id, first) => {
    assert.equal(await store.finish(id, first.owner, RESULT, LONG_MS), true)
    expectRecord(await store.read(id), 'finished', { ...first, value: RESULT })
  }),
  given('finished', 'not even its owner can change it', async (store, id, first) => {
    assert.equal(await store.finish(id, first.owner, '{}', 1), true)
    assert.equal(await store.renew(id, first.owner, 0), false)
    await store.release(id, first.owner)
    await sleep(10)
    expectRecord(await store.read(id), 'finished', first)
  }),
  given('expired', 'one of 50 claims wins', (store, id) => expectOneWinner(store, id)),
  given('expired', 'is not listed', async (store, id) => assert.ok(!(await store.unknown()).includes(id))),
]
