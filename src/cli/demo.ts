import { Command } from 'commander'

const EXAMPLES = `
Examples:
  stormless demo
  stormless demo --live`

const print = (line: string) => process.stdout.write(`${line}\n`)

export const demoCommand = new Command('demo')
  .description('show a failover, then naive retries beside stormless in three storms (25 s, on loopback only)')
  .option('--live', 'instead, keep a gateway running through faults, to watch on its status page')
  .addHelpText('after', EXAMPLES)
  .action(async ({ live }: { live?: boolean }) => {
    if (live) await (await import('../lab/demo/live.ts')).runLive(print)
    else await (await import('../lab/demo/demo.ts')).runDemo(print)
  })
