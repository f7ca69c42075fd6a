// Checks that play a fault under steady load.
import type { Fault } from '../fault.ts'
import { formatMs } from '../report/columns.ts'
import type { Run } from '../report/types.ts'
import { runTrial, type TrialResult } from '../trial.ts'
import { type Check, type CheckResult, combine, fail, notObserved, pass, UNHEALTHY } from './check.ts'
import type { DrillFault } from './options.ts'
import { isSuccess, STAND_IN_WORKERS, type Stack } from './stack.ts'

const STEP_MS = 250
const LEAD_MS = 1000
/** Calls go on for this long past the limit, so that a slow recovery shows as one. */
const PROOF_MS = 1500
const MAX_WORK_MS = 200

const faultsFor = (workMs: number): Record<DrillFault, Fault & { label: string }> => ({
  blip: { label: 'every request gets 503', kind: 'error', forMs: 300 },
  partial: { label: 'half of the requests get 503', kind: 'error', rate: 0.5 },
  outage: { label: 'every request gets 503', kind: 'error' },
  slow: { label: 'work takes five times as long', kind: 'slow', latencyMs: 5 * workMs },
  hang: { label: 'no request is answered', kind: 'hang' },
  restart: { label: 'connections are refused', kind: 'restart' },
})

/** Two checks read the outage, which is played once. */
const played = new WeakMap<Stack, Map<DrillFault, TrialResult>>()

async function play(stack: Stack, name: DrillFault, runs: Run[]): Promise<TrialResult | CheckResult> {
  const trials = played.get(stack) ?? new Map<DrillFault, TrialResult>()
  played.set(stack, trials)
  const known = trials.get(name)
  if (known) return known
  if (!(await stack.heal())) return UNHEALTHY

  const { rate, faultMs, maxRecoveryMs } = stack.settings
  const requestsPerCall = (await stack.baseline()).requests.length
  // Half busy when healthy, so that five times as slow is an overload.
  const workMs = Math.min(MAX_WORK_MS, (STAND_IN_WORKERS * 1000) / (2 * rate * requestsPerCall))
  const { label, forMs = faultMs, ...fault } = faultsFor(workMs)[name]
  const trial = await runTrial(
    stack.standIn,
    {
      label,
      fault: { ...fault, atMs: LEAD_MS, forMs },
      background: { kind: 'slow', latencyMs: workMs },
      counts: (request) => !stack.isIgnored(request),
      rate,
      durationMs: LEAD_MS + forMs + maxRecoveryMs + PROOF_MS,
      stepMs: STEP_MS,
    },
    async () => isSuccess(await stack.call()),
  )
  trials.set(name, trial)
  runs.push({ name, description: `For ${formatMs(forMs)}, ${label}`, figures: trial.figures, timeline: trial.timeline })
  return trial
}

export const outageLoad: Check = {
  title: 'An outage does not raise the load',
  fix: 'Add a retry budget, which keeps retries to about a tenth of calls, and a breaker.',
  async run(stack, runs) {
    const trial = await play(stack, 'outage', runs)
    if ('verdict' in trial) return trial
    if (!(trial.loadInFault > 0)) return notObserved('No request reached the stand-in during the outage.')
    const { maxLoad, rate } = stack.settings
    const times = trial.loadInFault / (await stack.baseline()).requests.length
    const observed = `At ${rate} calls a second, the dependency got ${times.toFixed(2)}× its usual load (limit ${maxLoad}×).`
    return (times > maxLoad ? fail : pass)(observed)
  },
}

export const recovery: Check = {
  title: 'Calls succeed again soon after a fault',
  fix: 'Let breakers probe often, limit retries with a budget, and shed queued work that can no longer meet its deadline.',
  async run(stack, runs) {
    const { faults, maxRecoveryMs } = stack.settings
    const results: CheckResult[] = []
    for (const name of faults) {
      const trial = await play(stack, name, runs)
      results.push('verdict' in trial ? trial : judgeRecovery(name, trial.figures.recoveryMs, maxRecoveryMs))
    }
    return combine(results)
  },
}

function judgeRecovery(name: DrillFault, ms: number | null | undefined, limitMs: number): CheckResult {
  if (ms === undefined) return notObserved(`${name}: no call was made after it.`)
  const limit = `(limit ${formatMs(limitMs)})`
  if (ms === null) return fail(`${name}: calls were still failing at the end of the run ${limit}.`)
  return (ms > limitMs ? fail : pass)(`${name}: normal ${ms ? `after ${formatMs(ms)}` : 'at once'} ${limit}.`)
}
