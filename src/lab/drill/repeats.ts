// Checks of what the stack sends again.
import { IDEMPOTENCY_KEY } from '../../http/headers.ts'
import { requestSafety } from '../../http/outgoing.ts'
import type { Step } from '../faulty-server.ts'
import { formatMs } from '../report/columns.ts'
import {
  type Check,
  type CheckResult,
  callKinds,
  combine,
  experiment,
  fail,
  notObserved,
  pass,
  strikeFirst,
  UNFINISHED,
  UNHEALTHY,
  usualCount,
} from './check.ts'
import type { CallKind, Probe, Seen, Stack } from './stack.ts'

const keyOf = ({ headers }: Seen) => headers[IDEMPOTENCY_KEY]
const isWrite = ({ method }: Seen) => requestSafety(method, false) === 'unsafe'
const isKeyedWrite = (request: Seen) => isWrite(request) && keyOf(request) !== undefined
const isKeylessWrite = (request: Seen) => isWrite(request) && keyOf(request) === undefined

const noWrite = ({ settings }: Stack, what: string) =>
  notObserved(`No ${what} reached the stand-in.${settings.post ? '' : ' Give --post a URL that writes to it.'}`)

async function expectNoRepeat(stack: Stack, probe: Probe, event: string, watchMs?: number): Promise<CheckResult> {
  const seen = await experiment(stack, probe, watchMs)
  if ('verdict' in seen) return seen
  if (seen.repeats.length > 0) return fail(`${seen.struck.route} was sent again after ${event}.`)
  return seen.isComplete ? pass(`No repeat after ${event}.`) : UNFINISHED
}

/** The kinds of call that cause such a request. */
async function kindsCausing(stack: Stack, matches: (request: Seen) => boolean): Promise<CallKind[]> {
  const kinds: CallKind[] = []
  for (const kind of callKinds(stack)) if ((await stack.baseline(kind)).requests.some(matches)) kinds.push(kind)
  return kinds
}

export const clientErrors: Check = {
  title: '400, 401 and 422 are not retried',
  fix: 'Retry only connection errors, timeouts, 408, 429, 502, 503 and 504, and do not turn a 4xx into one of those on its way up.',
  async run(stack) {
    const results: CheckResult[] = []
    for (const status of [400, 401, 422]) {
      results.push(await expectNoRepeat(stack, { strike: strikeFirst(status) }, String(status)))
    }
    return combine(results)
  },
}

export const keylessWrites: Check = {
  title: 'A write without a key is sent once',
  fix: 'Do not retry a POST or PATCH that may have arrived, or send an Idempotency-Key that the dependency honours.',
  async run(stack) {
    if (!(await stack.heal())) return UNHEALTHY
    const kinds = await kindsCausing(stack, isKeylessWrite)
    if (kinds.length === 0) {
      const hasWrites = (await kindsCausing(stack, isWrite)).length > 0
      return hasWrites ? pass('Every write carried an Idempotency-Key.') : noWrite(stack, 'POST or PATCH')
    }
    const { faultMs } = stack.settings
    const events: [Step, string, watchMs?: number][] = [
      ['drop', 'its connection dropped'],
      [503, '503'],
      [{ kind: 'slow', latencyMs: faultMs }, `its answer was held for ${formatMs(faultMs)}`, faultMs],
    ]
    const results: CheckResult[] = []
    for (const kind of kinds) {
      for (const [step, event, watchMs] of events) {
        results.push(await expectNoRepeat(stack, { kind, strike: strikeFirst(step, isKeylessWrite) }, event, watchMs))
      }
    }
    return combine(results)
  },
}

export const stableKeys: Check = {
  title: 'A key stays the same between attempts',
  fix: "Make the key once, outside every retry, or derive it from the incoming request's key.",
  async run(stack) {
    if (!(await stack.heal())) return UNHEALTHY
    const kinds = await kindsCausing(stack, isKeyedWrite)
    if (kinds.length === 0) return noWrite(stack, 'write with an Idempotency-Key')
    // It fails for a while, since an outer layer, which may make a new key, retries only after an inner one gives up.
    const strike: Probe['strike'] = (request, struck = request) =>
      isKeyedWrite(request) && request.route === struck.route && request.at - struck.at < stack.settings.faultMs
        ? 503
        : undefined
    const results: CheckResult[] = []
    for (const kind of kinds) {
      const seen = await experiment(stack, { kind, strike })
      if ('verdict' in seen) results.push(seen)
      else if (seen.repeats.length > 0) {
        const keys = new Set(seen.sent.map(keyOf)).size
        const counted = `${seen.struck.route} came ${seen.sent.length} times with ${keys} ${keys > 1 ? 'keys' : 'key'}.`
        results.push((keys > seen.usual ? fail : pass)(counted))
      }
    }
    return results.length > 0 ? combine(results) : notObserved('No keyed write was retried after 503.')
  },
}

export const amplification: Check = {
  title: 'One call does not multiply',
  fix: 'Retry at one layer only, and with few attempts. A layer that gives up can say so with X-Should-Retry: false, as guard() does.',
  async run(stack) {
    const seen = await experiment(stack, { strike: () => 503 })
    if ('verdict' in seen) return seen
    const baseline = await stack.baseline()
    const counts = new Map<string, number>()
    for (const { route } of seen.requests) counts.set(route, (counts.get(route) ?? 0) + 1)
    const byRoute = [...counts].map(([route, count]) => count / usualCount(baseline, route))
    // The total catches retries whose path changes each time.
    const times = Math.max(seen.requests.length / baseline.requests.length, ...byRoute)
    const { maxAmplification } = stack.settings
    const figure = `${seen.isComplete ? '' : 'at least '}${Number(times.toFixed(1))}×`
    const observed = `While the dependency answered 503, one call caused ${figure} its usual requests (limit ${maxAmplification}×).`
    if (times > maxAmplification) return fail(observed)
    return seen.isComplete ? pass(observed) : notObserved(`${observed} ${UNFINISHED.observed}`)
  },
}
