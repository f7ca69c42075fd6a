import colors from 'picocolors'
import { Progress } from '../report/progress.ts'
import { failOver } from './failover.ts'
import { compare, SETTING, STORMS, type Storm } from './storms.ts'

const NEXT = [
  "import { createFetch } from 'stormless'   retries for your own calls",
  'stormless simulate metastable             more storms, and more strategies',
  'stormless drill --help                    put your own stack through these faults',
  'stormless demo --live                     watch a gateway on its status page',
]

/** Takes about 25 s. */
export async function runDemo(print: (line: string) => void, storms: readonly Storm[] = STORMS): Promise<void> {
  const heading = (text: string) => print(`\n${colors.bold(text)}\n`)
  const show = (lines: readonly string[]) => print(lines.map((line) => `  ${line}`.trimEnd()).join('\n'))

  print(`${colors.bold('stormless demo')}: real servers on this machine, and every figure measured now.`)
  heading('A gateway fails over from a broken server')
  show(await failOver())

  heading('Naive retries and stormless, side by side')
  show([...SETTING, '', `The charts show the requests that reach the service. ${colors.yellow('━━')} marks the fault.`])
  for (const storm of storms) {
    print(`\n${colors.bold(storm.label)}`)
    show(await withProgress(storm.durationMs, compare(storm)))
  }
  heading('Next')
  show(NEXT)
}

/** Only on a terminal: a log has no use for it. */
function withProgress<T>(expectedMs: number, work: Promise<T>): Promise<T> {
  if (!process.stderr.isTTY) return work
  const progress = new Progress()
  const startedAt = performance.now()
  const timer = setInterval(() => progress.show('', Math.min(0.99, (performance.now() - startedAt) / expectedMs)), 100)
  return work.finally(() => {
    clearInterval(timer)
    progress.clear()
  })
}
