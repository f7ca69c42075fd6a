import type { Step } from '../faulty-server.ts'
import type { Finding, Run } from '../report/types.ts'
import type { CallKind, Probe, Seen, Stack, Trace } from './stack.ts'

export type CheckResult = Pick<Finding, 'verdict' | 'observed'>

export interface Check {
  /** What a sound stack does. */
  readonly title: string
  readonly fix: string
  /** Adds to `runs` whatever load it sends. */
  run(stack: Stack, runs: Run[]): Promise<CheckResult>
}

export const pass = (observed: string): CheckResult => ({ verdict: 'pass', observed })
export const advice = (observed: string): CheckResult => ({ verdict: 'advice', observed })
export const fail = (observed: string): CheckResult => ({ verdict: 'fail', observed })
export const notObserved = (observed: string): CheckResult => ({ verdict: 'not-observed', observed })

export const UNHEALTHY = notObserved('The stack did not come back to health after an earlier check.')
export const UNREACHED = notObserved('The call did not reach the stand-in.')
export const UNFINISHED = notObserved('The call was still going on after --timeout-ms.')

/** One failure fails the check, and one part that could not be seen keeps it from passing. */
export function combine(results: readonly CheckResult[]): CheckResult {
  const worst = (['fail', 'not-observed', 'advice', 'pass'] as const).find((verdict) =>
    results.some((r) => r.verdict === verdict),
  )
  const sentences = results.filter(({ verdict }) => verdict === worst).map(({ observed }) => observed)
  return { verdict: worst ?? 'not-observed', observed: [...new Set(sentences)].join(' ') }
}

export interface Experiment extends Trace {
  readonly struck: Seen
  /** The requests on the struck one's route. */
  readonly sent: readonly Seen[]
  /** How many of those a healthy call makes. */
  readonly usual: number
  /** Those beyond the usual number. */
  readonly repeats: readonly Seen[]
}

const onRoute = ({ requests }: Pick<Trace, 'requests'>, route: string) =>
  requests.filter((request) => request.route === route)

/** A path with an id in it is new with each call, so one that the baseline lacks counts as made once. */
export const usualCount = (baseline: Trace, route: string) => Math.max(1, onRoute(baseline, route).length)

/**
 * Makes one call to a healthy stack and sets it beside the baseline. Gives a `CheckResult` if nothing could be struck.
 * Even if the entry has answered, it watches for a repeat until `watchMs` after the strike.
 */
export async function experiment(stack: Stack, probe: Probe, watchMs = 0): Promise<Experiment | CheckResult> {
  if (!(await stack.heal())) return UNHEALTHY
  const baseline = await stack.baseline(probe.kind)
  const trace = await stack.trace(probe, (requests, { route, at }) => {
    return performance.now() < at + watchMs && onRoute({ requests }, route).length <= usualCount(baseline, route)
  })
  const { struck } = trace
  if (!struck) return UNREACHED
  const sent = onRoute(trace, struck.route)
  const usual = usualCount(baseline, struck.route)
  return { ...trace, struck, sent, usual, repeats: sent.slice(usual) }
}

/** Fails only the first request that matches, so that a retry succeeds and the experiment ends soon. */
export const strikeFirst =
  (step: Step, matches: (request: Seen) => boolean = () => true): Probe['strike'] =>
  (request, struck) =>
    !struck && matches(request) ? step : undefined

export const callKinds = ({ settings }: Stack): CallKind[] => (settings.post ? ['POST', 'keyed POST'] : ['GET'])
