#!/usr/bin/env node
import { createRequire } from 'node:module'
import { Command } from 'commander'
import { checkCommand } from './cli/check.ts'
import { demoCommand } from './cli/demo.ts'
import { drillCommand } from './cli/drill.ts'
import { gatewayCommand } from './cli/gateway.ts'
import { keysCommand } from './cli/keys.ts'
import { simulateCommand } from './cli/simulate.ts'

const EXAMPLES = `
Examples:
  stormless demo
  stormless gateway gateway.yaml
  stormless simulate metastable --html report.html`

const { description, version } = createRequire(import.meta.url)('../package.json')
const program = new Command('stormless').description(description).version(version).addHelpText('after', EXAMPLES)

for (const command of [demoCommand, gatewayCommand, checkCommand, simulateCommand, drillCommand, keysCommand]) {
  program.addCommand(command.showHelpAfterError(`See: stormless ${command.name()} --help`))
}

/** Commander gives status 1 to wrong arguments. Here 1 means that a command ran and failed, so they get 2. */
function setUsageStatus(command: Command): void {
  command.exitOverride(({ code, exitCode }) => process.exit(exitCode && code !== 'commander.error' ? 2 : exitCode))
  command.commands.forEach(setUsageStatus)
}

setUsageStatus(program)
await program.parseAsync()
