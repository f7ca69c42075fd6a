import { Buffer } from 'node:buffer'
import { checkOptions, FUNCTION, type Rule, TEXT } from '../base/check.ts'
import { POLICY_DEFAULTS } from '../engine/options.ts'
import { timeLeft } from '../scope/context.ts'
import { conflictBackoff } from '../sql/transaction-work.ts'
import { admit, type KeyedWork, type KeyHandle, type KeyRefusal, type UnknownOutcome } from './machine.ts'
import { KEY_RULES, type KeyOptions, type KeySettings, keySettings } from './options.ts'
import { canonicalJson, digest, type Result } from './record.ts'

type Reconciled<T> = { value: T } | 'rerun' | undefined

export type RunOnceOptions<T, Tx = unknown> = KeyOptions<Tx> & {
  /** What the key is unique within, such as a queue or a webhook's sender. */
  scope: string
  key: string
  /** If given, the same key with other input is refused. */
  input?: unknown
  /** Asked about an unknown outcome: `{ value }` if the work happened, `'rerun'` if not, or nothing. */
  reconcile?(outcome: UnknownOutcome): Reconciled<T> | Promise<Reconciled<T>>
} & ({ rerun: boolean } | { transaction: true })

const MESSAGES = {
  running: 'is still running elsewhere. Try again later',
  mismatch: 'was given other input under the same key',
  'outcome-unknown':
    'was interrupted, and may or may not have taken effect. Settle it with reconcile or resolveUnknown',
  'store-down': 'was not run, because the store failed. Try again later',
  failed: 'ran before and threw',
  'not-kept': 'ran before, but its value was too large to keep, or was not JSON',
  'rolled-back': 'was rolled back, because a statement or the commit was refused',
  conflict: 'kept losing races with other transactions, so nothing was committed',
  'in-doubt': 'may not have been committed. Try again with the same key',
} satisfies Record<KeyRefusal, string> & Record<string, string>

/**
 * Why `runOnce` has no value to give.
 *
 * @example
 * if (error instanceof IdempotencyError && error.retryable) message.nack()
 */
export class IdempotencyError extends Error {
  override readonly name = 'IdempotencyError'
  readonly reason: keyof typeof MESSAGES
  /** Whether the same call may succeed later with nobody's help. */
  readonly retryable: boolean

  constructor(reason: keyof typeof MESSAGES, cause?: unknown) {
    super(`The work ${MESSAGES[reason]}${cause instanceof Error ? `: ${cause.message}` : ''}`, { cause })
    this.reason = reason
    this.retryable = ['running', 'store-down', 'rolled-back', 'conflict', 'in-doubt'].includes(reason)
  }
}

/** As long as `transaction()` tries by default. */
const CONFLICT_PATIENCE_MS = POLICY_DEFAULTS.deadlineMs
const ANYTHING: Rule = ['anything', () => true]
const RULES = { ...KEY_RULES, scope: TEXT, key: TEXT, input: ANYTHING, reconcile: FUNCTION }

/**
 * Runs `work` once for a key, however often and in however many processes it is called. Later calls get the first
 * one's value, through JSON. `rerun` says what a throw or a crash means: `true` frees the key, `false` keeps it.
 *
 * @example
 * await runOnce({ store, scope: 'payouts', key: message.id, rerun: false }, () => bank.pay(message.body))
 */
export async function runOnce<T, Tx = unknown>(
  options: RunOnceOptions<T, Tx>,
  work: (handle: KeyHandle<Tx>) => T | Promise<T>,
): Promise<T> {
  checkOptions(options, RULES)
  const { scope, key, input, reconcile } = options
  if (!scope || !key) throw new TypeError(`Option \`${scope ? 'key' : 'scope'}\` is required`)
  if (typeof work !== 'function') throw new TypeError('runOnce needs a function to run')
  if (options.rerun === undefined && !options.transaction) {
    throw new TypeError('Choose what follows a throw or a crash: `rerun: true` runs the work again, `false` never does')
  }
  const settings = keySettings(options)
  const identity: KeyedWork = { scope, key, fingerprint: digest(['once', key], canonicalJson(input)) }
  if (reconcile) {
    identity.reconcile = async (outcome) => {
      const verdict = await reconcile(outcome)
      if (!verdict || verdict === 'rerun') return verdict
      if (!Object.hasOwn(verdict, 'value')) throw new TypeError("reconcile must return { value }, 'rerun' or nothing")
      return valueResult(verdict.value, settings)
    }
  }

  const giveUpAt = performance.now() + CONFLICT_PATIENCE_MS
  for (let attempt = 1; ; attempt++) {
    const ran = await tryOnce(settings, identity, work as (handle: KeyHandle) => T | Promise<T>)
    if (ran) return ran.value
    const remainingMs = Math.min(giveUpAt - performance.now(), timeLeft())
    if (remainingMs < 1) throw new IdempotencyError('conflict')
    await new Promise((resume) => setTimeout(resume, conflictBackoff({ attempt, remainingMs, random: Math.random })))
  }
}

/** Gives nothing if the work's transaction lost a race. */
async function tryOnce<T>(settings: KeySettings, identity: KeyedWork, work: (handle: KeyHandle) => T | Promise<T>) {
  const admission = await admit(settings, identity)
  if (admission.kind === 'refused') throw new IdempotencyError(admission.reason, admission.cause)
  if (admission.kind === 'replay') return { value: replayed(admission.result) as T }

  const { run } = admission
  let value: T
  try {
    value = await run.within(() => work(run.handle))
  } catch (error) {
    const message = error instanceof Error ? error.message : 'a value that is not an Error'
    const ending = await run.settle({ kind: 'error', message: String(message).slice(0, 1000) }, true, error)
    if (ending === 'conflict') return undefined
    throw error
  }
  const ending = await run.settle(valueResult(value, settings), false)
  if (ending === 'conflict') return undefined
  if (ending !== 'done') throw new IdempotencyError(ending)
  return { value }
}

function valueResult(value: unknown, { maxResponseBytes, onError }: KeySettings): Result {
  try {
    if (Buffer.byteLength(JSON.stringify(value) ?? '') <= maxResponseBytes) return { kind: 'value', value }
  } catch (error) {
    onError(error)
  }
  return { kind: 'not-kept' }
}

function replayed(result: Result): unknown {
  if (result.kind === 'value') return result.value
  if (result.kind === 'error') throw new IdempotencyError('failed', new Error(result.message))
  throw new IdempotencyError('not-kept')
}
