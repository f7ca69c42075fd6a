import { basename, dirname, extname, resolve } from 'node:path'
import { type ParsedDocument, readDocument } from '../../config/document.ts'
import { ConfigError } from '../../config/error.ts'
import { placed, validate } from '../../config/validate.ts'
import { defaultGateway, type GatewaySpec, readGateway } from './gateway-spec.ts'
import { problemsOf } from './problems.ts'
import type { Scenario } from './scenario-type.ts'
import { type ScenarioInput, type StrategySpec, scenarioSchema } from './schema.ts'
import { STYLE_TEXT, type Strategy } from './strategy.ts'

/** Reads a YAML or JSON file, or throws a `ConfigError` that names line and cause. */
export const loadScenario = (file: string): Scenario =>
  build(readDocument(file), basename(file, extname(file)), dirname(file))

/**
 * Checks a scenario that was written in code.
 *
 * @example
 * parseScenario({ durationMs: 10_000, clients: { rate: 200 }, services: { orders: { workers: 10, latencyMs: 40 } } })
 */
export const parseScenario = (input: ScenarioInput): Scenario =>
  build({ data: input, locate: () => ({ file: 'scenario' }) }, 'scenario', '.')

function build({ data, locate }: ParsedDocument, defaultName: string, directory: string): Scenario {
  const file = validate(scenarioSchema, data, locate)
  const names = Object.keys(file.services)
  const called = new Set(Object.values(file.services).flatMap(({ calls = [] }) => calls.map(({ service }) => service)))
  const entry = names.find((name) => !called.has(name)) ?? (names[0] as string)
  const dependency = file.dependency ?? names.findLast((name) => !file.services[name]?.calls) ?? entry

  function toGateway({ config, route, service, instances, policy }: StrategySpec['gateway'] & {}): GatewaySpec {
    const read = config === undefined ? defaultGateway() : readGateway(resolve(directory, config), route)
    // Route and upstream each read only their own options.
    const overridden = { route: { ...read.route, ...policy }, upstream: { ...read.upstream, ...policy } }
    return { ...read, ...overridden, instances, service: service ?? dependency }
  }

  function toStrategy({ name, like, policy, guard, gateway }: StrategySpec): Strategy {
    // A gateway is for services and clients that have no stormless of their own.
    const style = like ?? (gateway ? 'none' : 'stormless')
    return {
      name: name ?? (gateway ? 'gateway' : STYLE_TEXT[style][0]),
      like: style,
      policy,
      guard,
      gateway: gateway && toGateway(gateway),
    }
  }

  const scenario: Scenario = {
    ...file,
    name: file.name ?? defaultName,
    dependency,
    clients: file.clients.map((group) => ({ ...group, service: group.service ?? entry })),
    strategies: file.strategies.map(toStrategy),
  }
  const problems = problemsOf(scenario)
  if (problems.length > 0) throw new ConfigError(placed(problems, locate))
  return scenario
}
