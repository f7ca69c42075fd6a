import type { Finding, Report, Run, Statement } from '../report/types.ts'
import type { Check } from './check.ts'
import { type CheckName, DRILL_CHECKS, DRILL_DEFAULTS, DrillError, type DrillOptions } from './options.ts'
import { amplification, clientErrors, keylessWrites, stableKeys } from './repeats.ts'
import { isSuccess, Stack } from './stack.ts'
import { deadlines, jitter, retryAfter } from './timing.ts'
import { outageLoad, recovery } from './under-load.ts'

const CHECKS: Record<CheckName, Check> = {
  deadlines,
  'client-errors': clientErrors,
  writes: keylessWrites,
  'retry-after': retryAfter,
  jitter,
  keys: stableKeys,
  amplification,
  load: outageLoad,
  recovery,
}

/** Throws a `DrillError` if the stack is not wired to the stand-in. */
export async function runDrill(
  options: DrillOptions,
  onProgress?: (label: string, share: number) => void,
): Promise<Report> {
  const settings = { ...DRILL_DEFAULTS, ...options }
  const names = DRILL_CHECKS.filter((name) => settings.only.includes(name) && !settings.skip.includes(name))
  if (names.length === 0) throw new DrillError('--only and --skip leave no check to run.')
  const stack = await Stack.start(settings)
  try {
    onProgress?.('calling the entry', 0)
    await checkWiring(stack)
    const findings: Finding[] = []
    const runs: Run[] = []
    for (const [index, name] of names.entries()) {
      const { title, fix, run } = CHECKS[name]
      onProgress?.(name, index / names.length)
      const result = await run(stack, runs)
      const needsFix = result.verdict === 'fail' || result.verdict === 'advice'
      findings.push({ check: `${name}: ${title}`, ...result, ...(needsFix && { fix }) })
    }
    // Reports get shared, and a URL's password or query may be a secret.
    const { origin, pathname } = new URL(settings.url)
    const perCall = (await stack.baseline()).requests.length
    const facts = [
      `stand-in at ${stack.standIn.url}`,
      `${perCall} ${perCall > 1 ? 'requests' : 'request'} a healthy call`,
    ]
    return { title: `Drill of ${origin}${pathname}`, summary: summaryOf(names, findings), facts, findings, runs }
  } finally {
    await stack.close()
  }
}

function summaryOf(names: readonly CheckName[], findings: readonly Finding[]): Statement[] {
  return Object.entries({ fail: 'Failed', advice: 'Advice', 'not-observed': 'Not observed', pass: 'Passed' })
    .map(([grade, label]) => ({ label, text: names.filter((_, at) => findings[at]?.verdict === grade).join(', ') }))
    .filter(({ text }) => text)
}

/** No fault is played and no load is sent until a call has been seen to go from the entry to the stand-in. */
async function checkWiring(stack: Stack): Promise<void> {
  const { url } = stack.standIn
  const first = await stack.trace()
  const isMiswired = isSuccess(first.answer) && first.requests.length === 0
  // The stack may be starting, or still hold the dependency's absence against it.
  if (!isMiswired) await stack.heal()
  // The first call is no baseline: it may fetch a token, or fill a cache.
  const { answer, requests, isComplete } = isMiswired ? first : await stack.baseline()
  if (typeof answer === 'string') throw new DrillError(`The entry gave no answer: ${answer}.`)
  if (requests.length === 0) {
    throw new DrillError(
      `The entry answered ${answer}, but no request reached the stand-in. Point the stack at ${url}, and use a URL that it does not cache.`,
    )
  }
  if (!isSuccess(answer)) {
    throw new DrillError(
      `The entry answered ${answer} while the stand-in was healthy. If the stack needs a certain body from it, give that as --reply.`,
    )
  }
  if (!isComplete) {
    throw new DrillError(
      `${requests.at(-1)?.route} keeps reaching the stand-in with no call under way. Stop other traffic, or leave its path out with --ignore.`,
    )
  }
}
