// Checks of when the stack sends, and of what it says about time.
import { REQUEST_TIMEOUT, RETRY_AFTER } from '../../http/headers.ts'
import { readTimeoutMs } from '../../http/incoming.ts'
import { formatMs } from '../report/columns.ts'
import {
  advice,
  type Check,
  type CheckResult,
  combine,
  experiment,
  fail,
  notObserved,
  pass,
  strikeFirst,
  UNFINISHED,
  UNHEALTHY,
  UNREACHED,
} from './check.ts'
import type { Seen } from './stack.ts'

const JITTER_SAMPLES = 12
/** Timers on another clock may fire this much early. */
const EARLY_MS = 50

const ascending = (values: readonly number[]) => values.toSorted((a, b) => a - b)

/** The range of the quickest `share` of the values. A busy machine only adds delay, so those are the least disturbed. */
function spread(values: readonly number[], share: number): number {
  const sorted = ascending(values)
  return (sorted[Math.ceil(sorted.length * share) - 1] as number) - (sorted[0] as number)
}

/** `transitsMs`, the times that first attempts took to arrive, show how much variation is mere noise. */
export function judgeJitter(waitsMs: readonly number[], transitsMs: readonly number[]): CheckResult {
  const [least, most] = [Math.min(...waitsMs), Math.max(...waitsMs)]
  const observed = `${waitsMs.length} first retries came ${formatMs(least)} to ${formatMs(most)} after the failure`
  const bunchMs = spread(waitsMs, 0.5)
  if (bunchMs < Math.max(3, 0.03 * least)) {
    return fail(`${observed}, half of them within ${formatMs(bunchMs)} of each other.`)
  }
  if (spread(waitsMs, 0.75) > Math.max(10, 3 * spread(transitsMs, 0.75))) return pass(`${observed}.`)
  return notObserved(`${observed}, which may be no more than the noise in the stack's timing.`)
}

export const jitter: Check = {
  title: 'Retries are spread by jitter',
  fix: 'Wait a random time between zero and the backoff, so that clients that failed together do not return together.',
  async run(stack) {
    const waitsMs: number[] = []
    const transitsMs: number[] = []
    while (waitsMs.length < JITTER_SAMPLES) {
      const seen = await experiment(stack, { strike: strikeFirst(503) })
      if ('verdict' in seen) return seen
      const [retry] = seen.repeats
      if (!retry) {
        const tooFew = `Only ${waitsMs.length} calls were retried, and it takes ${JITTER_SAMPLES} to tell.`
        return notObserved(waitsMs.length > 0 ? tooFew : 'The stack did not retry after 503.')
      }
      waitsMs.push(retry.at - seen.struck.at)
      transitsMs.push(seen.struck.at - seen.startedAt)
    }
    return judgeJitter(waitsMs, transitsMs)
  },
}

export const retryAfter: Check = {
  title: 'Retry-After is obeyed',
  fix: 'Wait at least as long as Retry-After says, or give up and pass the header on to the layers above.',
  async run(stack) {
    const { retryAfterS } = stack.settings
    const results: CheckResult[] = []
    for (const status of [429, 503]) {
      const headers = { [RETRY_AFTER]: String(retryAfterS) }
      const strike = strikeFirst({ kind: 'error', status, headers })
      const seen = await experiment(stack, { strike }, retryAfterS * 1000)
      const asked = `${status} with Retry-After: ${retryAfterS}`
      if ('verdict' in seen) results.push(seen)
      else if (!seen.repeats[0]) results.push(seen.isComplete ? pass(`${asked} was not retried.`) : UNFINISHED)
      else {
        const waitedMs = seen.repeats[0].at - seen.struck.at
        const obeyed = waitedMs > retryAfterS * 1000 - EARLY_MS
        results.push((obeyed ? pass : fail)(`${asked} was retried after ${formatMs(waitedMs)}.`))
      }
    }
    return combine(results)
  },
}

const longestTimeoutMs = (requests: readonly Seen[]) =>
  Math.max(...requests.map(({ headers }) => readTimeoutMs((name) => headers[name]?.toString())))

export const deadlines: Check = {
  title: 'The deadline reaches the dependency',
  fix: 'At each hop, read Request-Timeout-Ms and send on the time that is left, as guard() and createFetch do.',
  async run(stack) {
    if (!(await stack.heal())) return UNHEALTHY
    // Shorter than any that the stack sends by itself, so that a fixed timeout cannot pass for the caller's.
    const ownMs = longestTimeoutMs((await stack.baseline()).requests)
    const givenMs = Math.max(1, Math.floor(Math.min(ownMs, stack.settings.timeoutMs) * 0.75))
    const { requests } = await stack.trace({ headers: { [REQUEST_TIMEOUT]: String(givenMs) } })
    if (requests.length === 0) return UNREACHED
    const toldMs = longestTimeoutMs(requests)
    const told = toldMs < Infinity ? `${Math.round(toldMs)} ms` : 'of no deadline'
    // The header is stormless's own, so only a stack that sends it can be blamed for getting it wrong.
    const missed = requests.some(({ headers }) => Number(headers[REQUEST_TIMEOUT]) > givenMs) ? fail : advice
    const observed = `The entry was given ${givenMs} ms, and the dependency was told ${told}.`
    return (toldMs <= givenMs ? pass : missed)(observed)
  },
}
