import { Command } from 'commander'

const EXAMPLES = `
Example:
  stormless demo`

export const demoCommand = new Command('demo')
  .description('show a failover, then naive retries beside stormless in three storms (25 s, on loopback only)')
  .addHelpText('after', EXAMPLES)
  .action(async () => {
    const { runDemo } = await import('../lab/demo/demo.ts')
    await runDemo((line) => process.stdout.write(`${line}\n`))
  })
