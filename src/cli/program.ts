import { readFileSync } from 'node:fs'
import { Command } from 'commander'

const EXAMPLES = `
Examples:
  stormless demo
  stormless gateway gateway.yaml
  stormless simulate metastable --html report.html`

export const COMMANDS = new Map<string | undefined, () => Promise<Command>>([
  ['demo', async () => (await import('./demo.ts')).demoCommand],
  ['gateway', async () => (await import('./gateway.ts')).gatewayCommand],
  ['check', async () => (await import('./check.ts')).checkCommand],
  ['simulate', async () => (await import('./simulate.ts')).simulateCommand],
  ['drill', async () => (await import('./drill.ts')).drillCommand],
  ['keys', async () => (await import('./keys.ts')).keysCommand],
])

/** Loads only the command that is asked for, or for help and for a mistake all of them. */
export async function runProgram(packageFile: URL): Promise<void> {
  const { description, version } = JSON.parse(readFileSync(packageFile, 'utf8'))
  const program = new Command('stormless').description(description).version(version).addHelpText('after', EXAMPLES)
  const asked = COMMANDS.get(process.argv[2])
  for (const load of asked ? [asked] : COMMANDS.values()) {
    const command = await load()
    program.addCommand(command.showHelpAfterError(`See: stormless ${command.name()} --help`))
  }
  setUsageStatus(program)
  await program.parseAsync()
}

/** Commander gives status 1 to wrong arguments. Here 1 means that a command ran and failed, so they get 2. */
function setUsageStatus(command: Command): void {
  command.exitOverride(({ code, exitCode }) => process.exit(exitCode && code !== 'commander.error' ? 2 : exitCode))
  command.commands.forEach(setUsageStatus)
}
