import { type Path, type Fault as Problem, suggest } from '../../config/validate.ts'
import { resolveGuardOptions } from '../../guard/options.ts'
import { covers, endOf, startOf } from '../fault.ts'
import type { Scenario } from './scenario.ts'
import { guardFor } from './strategy.ts'

/** For one strategy, before any retry. */
export const MAX_REQUESTS = 20_000_000
const MAX_STEPS = 2000

/** What is wrong with a scenario whose every value is well formed. Each check relies on those before it. */
export function problemsOf(scenario: Scenario): Problem[] {
  for (const check of [unknownNames, cycles, faultProblems, strategyProblems, sizeProblems]) {
    const problems = [...check(scenario)]
    if (problems.length > 0) return problems
  }
  return []
}

function* unknownNames({ services, clients, dependency, faults, strategies }: Scenario): Generator<Problem> {
  const uses = (path: Path, items: readonly (object | undefined)[], ...rest: Path) =>
    items.map((item, index): [Path, unknown] => [
      [...path, index, ...rest, 'service'],
      item && 'service' in item ? item.service : undefined,
    ])
  const references: [Path, unknown][] = [
    [['dependency'], dependency],
    ...uses(['clients'], clients),
    ...Object.entries(services).flatMap(([name, { calls = [] }]) => uses(['services', name, 'calls'], calls)),
    ...uses(['faults'], faults),
    ...uses(
      ['strategies'],
      strategies.map(({ gateway }) => gateway),
      'gateway',
    ),
  ]
  for (const [path, name] of references) {
    if (typeof name !== 'string' || Object.hasOwn(services, name)) continue
    yield { path, message: `no service is named "${name}"; ${suggest(name, Object.keys(services))}` }
  }
}

function* cycles({ services }: Scenario): Generator<Problem> {
  const cleared = new Set<string>()
  function* walk(name: string, callers: string[]): Generator<Problem> {
    if (cleared.has(name)) return
    const chain = [...callers, name]
    for (const [index, { service }] of (services[name]?.calls ?? []).entries()) {
      const circle = chain.includes(service) && [...chain.slice(chain.indexOf(service)), service].join(' → ')
      if (circle) yield { path: ['services', name, 'calls', index], message: `calls go round in a circle: ${circle}` }
      else yield* walk(service, chain)
    }
    cleared.add(name)
  }
  for (const name of Object.keys(services)) yield* walk(name, [])
}

function* faultProblems({ faults, services, dependency, durationMs }: Scenario): Generator<Problem> {
  for (const [index, fault] of faults.entries()) {
    const problem = (message: string, ...rest: Path) => ({ path: ['faults', index, ...rest], message })
    if (fault.atMs >= durationMs) yield problem(`is not before the end of the run, at ${durationMs}`, 'atMs')
    if (fault.kind === 'surge' || fault.kind === 'burst') continue
    if (fault.kind === 'slow' && (fault.latencyMs === undefined) === (fault.times === undefined)) {
      yield problem('needs exactly one of latencyMs and times')
    }
    const { service = dependency, replica = 1 } = fault
    const replicas = services[service]?.replicas ?? 1
    if (replica > replicas) yield problem(`must be at most ${replicas}, as many as ${service} has`, 'replica')
  }
}

function* strategyProblems({ strategies, services }: Scenario): Generator<Problem> {
  for (const [index, strategy] of strategies.entries()) {
    if (strategies.findIndex(({ name }) => name === strategy.name) < index) {
      yield { path: ['strategies', index], message: `another is named "${strategy.name}"; give this one a name` }
    }
    for (const [name, service] of Object.entries(services)) {
      try {
        resolveGuardOptions(guardFor(strategy, service) ?? {})
      } catch (error) {
        const path = strategy.guard ? ['strategies', index, 'guard'] : ['services', name, 'guard']
        return yield { path, message: (error as Error).message }
      }
    }
  }
}

function* sizeProblems({ clients, services, faults, durationMs, stepMs }: Scenario): Generator<Problem> {
  if (stepMs && durationMs / stepMs > MAX_STEPS) {
    yield { path: ['stepMs'], message: `makes more than the limit of ${MAX_STEPS} points` }
  }
  const known = new Map<string, number>()
  const requestsFor = (name: string): number => {
    const { calls = [] } = services[name] ?? {}
    if (!known.has(name))
      known.set(
        name,
        calls.reduce((total, { service }) => total + requestsFor(service), 1),
      )
    return known.get(name) as number
  }

  const surges = faults.filter((fault) => fault.kind === 'surge')
  const changes = [0, ...surges.flatMap((surge) => [startOf(surge), endOf(surge)])].filter((ms) => ms < durationMs)
  const seconds = [...new Set(changes)]
    .sort((a, b) => a - b)
    .reduce((total, fromMs, index, all) => {
      const times = surges.reduce((product, surge) => product * (covers(surge, fromMs) ? surge.times : 1), 1)
      return total + (times * ((all[index + 1] ?? durationMs) - fromMs)) / 1000
    }, 0)
  const bursts = faults.reduce((total, fault) => total + (fault.kind === 'burst' ? fault.calls : 0), 0)
  const requests = clients.reduce(
    (total, { rate, service }, index) => total + (rate * seconds + (index === 0 ? bursts : 0)) * requestsFor(service),
    0,
  )
  if (requests <= MAX_REQUESTS) return
  const count = (value: number) => value.toLocaleString('en', { maximumFractionDigits: 0 })
  yield {
    path: ['durationMs'],
    message: `makes ${count(requests)} requests before any retry, and the limit is ${count(MAX_REQUESTS)}; shorten it, or lower the rate`,
  }
}
