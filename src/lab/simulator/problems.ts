import { type Path, type InvalidValue as Problem, suggest } from '../../config/validate.ts'
import { resolveGuardOptions } from '../../guard/options.ts'
import { covers, endOf, startOf } from '../fault.ts'
import type { Scenario } from './scenario-type.ts'
import { guardFor } from './strategy.ts'

/** For one strategy, before any retry. */
const MAX_REQUESTS = 20_000_000
const MAX_RATE = 1_000_000
const MAX_CLIENTS = 100_000
const MAX_PROCESSES = 10_000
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
      strategies.map(({ gateway }) => (gateway?.service === dependency ? undefined : gateway)),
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

function* sizeProblems(scenario: Scenario): Generator<Problem> {
  const { clients, faults, durationMs, stepMs } = scenario
  if (stepMs && durationMs / stepMs > MAX_STEPS) {
    yield { path: ['stepMs'], message: `makes more than the limit of ${MAX_STEPS} points` }
  }
  if (sum(clients.map((group) => group.count)) > MAX_CLIENTS) {
    yield { path: ['clients'], message: `are more than the limit of ${count(MAX_CLIENTS)}; a fleet can be oneShot` }
  }
  const perService = Object.values(scenario.services).map(({ replicas, instances }) => replicas * instances)
  if (sum(perService) > MAX_PROCESSES) {
    yield { path: ['services'], message: `have more than the limit of ${count(MAX_PROCESSES)} instances in all` }
  }
  const phases = phasesOf(scenario)
  const peak = Math.max(...phases.map(({ times }) => times)) * sum(clients.map(({ rate }) => rate))
  if (peak > MAX_RATE) {
    yield { path: ['clients'], message: `make ${count(peak)} calls a second, and the limit is ${count(MAX_RATE)}` }
  }
  const seconds = sum(phases.map(({ times, ms }) => (times * ms) / 1000))
  const bursts = sum(faults.map((fault) => (fault.kind === 'burst' ? fault.calls : 0)))
  const fanOut = fanOutIn(scenario)
  const requests = sum(
    clients.map(({ rate, service }, index) => (rate * seconds + (index ? 0 : bursts)) * fanOut(service)),
  )
  if (requests <= MAX_REQUESTS) return
  const excess = `makes ${count(requests)} requests before any retry, and the limit is ${count(MAX_REQUESTS)}`
  yield { path: ['durationMs'], message: `${excess}; shorten it, or lower the rate` }
}

const sum = (values: number[]) => values.reduce((total, value) => total + value, 0)
const count = (value: number) => value.toLocaleString('en', { maximumFractionDigits: 0 })

/** The stretches of the run in which surges multiply the load by the same factor. */
function phasesOf({ faults, durationMs }: Scenario): { ms: number; times: number }[] {
  const surges = faults.filter((fault) => fault.kind === 'surge')
  const changes = new Set([0, ...surges.flatMap((surge) => [startOf(surge), endOf(surge)])])
  return [...changes]
    .sort((a, b) => a - b)
    .map((fromMs, index, all) => ({
      ms: Math.max(0, Math.min(all[index + 1] ?? Infinity, durationMs) - fromMs),
      times: surges.reduce((product, surge) => product * (covers(surge, fromMs) ? surge.times : 1), 1),
    }))
}

/** Returns a function that counts the requests which one request to a service leads to, itself included. */
function fanOutIn({ services }: Scenario): (name: string) => number {
  const known = new Map<string, number>()
  return function fanOut(name): number {
    const requests =
      known.get(name) ?? 1 + sum((services[name]?.calls ?? []).map(({ service, share }) => share * fanOut(service)))
    known.set(name, requests)
    return requests
  }
}
