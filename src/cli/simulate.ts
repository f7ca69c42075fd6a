import { existsSync } from 'node:fs'
import { Command, InvalidArgumentError, Option } from 'commander'
import { ConfigError, fail } from '../config/error.ts'
import { suggest } from '../config/validate.ts'
import { Progress } from '../lab/report/progress.ts'
import { summarise } from '../lab/report/summary.ts'
import { BUILT_IN, builtInScenario, builtInText, isBuiltIn } from '../lab/simulator/built-in.ts'
import { readGateway } from '../lab/simulator/gateway-spec.ts'
import { TooLargeError } from '../lab/simulator/network.ts'
import { loadScenario } from '../lab/simulator/scenario.ts'
import type { Scenario } from '../lab/simulator/scenario-type.ts'
import { simulate } from '../lab/simulator/simulate.ts'
import { type ReportOptions, reportOptions, writeReport } from './report.ts'

interface Options extends ReportOptions {
  seed?: number
  gateway?: string
  route?: string
  print?: boolean
}

const NAMES = Object.keys(BUILT_IN)

const EXAMPLES = `
Built-in scenarios:
  amplification  four layers of retries above a database that is down
  herd           a thousand clients come back at the same instant
  blip           a restart of 300 ms
  partial        30% of requests fail
  outage         every request fails for 8 s
  metastable     a brief slowdown, which retries make permanent
  overload       twice the load that the service can take
  shared-pool    four instances overload one pool
  fleet          an outage, seen by clients that live for one call

Examples:
  stormless simulate metastable --html report.html
  stormless simulate outage --gateway gateway.yaml
  stormless simulate outage --print > mine.yaml && stormless simulate mine.yaml

Exit status: 0, or 2 if the scenario cannot be run.`

export const simulateCommand = reportOptions(new Command('simulate'))
  .description('compare retry strategies in a simulated storm')
  .argument('[scenario]', 'a built-in name, or a .yaml or .json file', 'metastable')
  .option('--seed <number>', "replace the scenario's seed", parseSeed)
  .option('--gateway <file>', 'add a strategy: a gateway with this configuration, before the dependency')
  .option('--route <name>', "which of the gateway's routes, if it has several")
  .addOption(
    new Option('--print', 'print a built-in scenario, as a file to start from').conflicts([
      'json',
      'html',
      'seed',
      'gateway',
    ]),
  )
  .addHelpText('after', EXAMPLES)
  .action((source: string, options: Options, command: Command) => {
    try {
      if (!options.print) return run(withOptions(find(source), options), options)
      if (!isBuiltIn(source)) fail({ file: source }, `--print takes a built-in scenario; ${suggest(source, NAMES)}`)
      process.stdout.write(builtInText(source))
    } catch (error) {
      if (error instanceof ConfigError || error instanceof TooLargeError) command.error(error.message, { exitCode: 2 })
      throw error
    }
  })

function parseSeed(text: string): number {
  if (/^\d+$/.test(text) && Number(text) < 2 ** 32) return Number(text)
  throw new InvalidArgumentError('It must be a whole number from 0 to 4294967295.')
}

function find(source: string): Scenario {
  if (isBuiltIn(source)) return builtInScenario(source)
  if (/[./\\]/.test(source) || existsSync(source)) return loadScenario(source)
  return fail({ file: source }, `no such file or built-in scenario; ${suggest(source, NAMES)}`)
}

function withOptions(scenario: Scenario, { seed = scenario.seed, gateway: file, route }: Options): Scenario {
  if (file === undefined)
    return route === undefined ? { ...scenario, seed } : fail({ file: '--route' }, 'needs --gateway')
  const gateway = { ...readGateway(file, route), service: scenario.dependency }
  const added = { name: 'your gateway', like: 'none', policy: {}, gateway } as const
  return { ...scenario, seed, strategies: [...scenario.strategies, added] }
}

function run(scenario: Scenario, options: Options): void {
  const { strategies } = scenario
  const progress = new Progress()
  const report = simulate(scenario, {
    onProgress: (share, strategy) =>
      progress.show(strategy.name, (strategies.indexOf(strategy) + share) / strategies.length),
  })
  progress.clear()
  writeReport({ ...report, ...summarise(report.runs, scenario.focus) }, options)
}
