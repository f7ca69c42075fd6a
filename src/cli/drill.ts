import { Command, InvalidArgumentError, Option } from 'commander'
import { ConfigError, printable } from '../config/error.ts'
import { DRILL_CHECKS, DRILL_DEFAULTS, DRILL_FAULTS, DrillError, type DrillOptions } from '../lab/drill/options.ts'
import { Progress } from '../lab/report/progress.ts'
import { between } from './numbers.ts'
import { type ReportOptions, reportOptions, writeReport } from './report.ts'

const EXAMPLES = `
Stop your deepest dependency, or point its caller at --port. The drill answers in its place, and calls <url>.

Examples:
  stormless drill http://localhost:8080/orders/1 --port 9000
  stormless drill http://localhost:8080/orders/1 --port 9000 --post /orders --body '{"sku":1}' --html drill.html
  stormless drill http://localhost:8080/orders/1 --port 9000 --only amplification --max-amplification 5

Exit status: 0 if no check failed, 1 if one did, 2 if the drill could not run.`

function httpUrl(text: string, base?: string): string {
  const url = URL.parse(text, base)
  if (!url || !/^https?:$/.test(url.protocol)) throw new InvalidArgumentError('It must be an http: or https: URL.')
  return url.href
}

function addHeader(text: string, headers: Record<string, string> = {}): Record<string, string> {
  const [, name, value = ''] = text.match(/^([\w!#$%&'*+.^`|~-]+):([\t\x20-\x7e]*)$/) ?? []
  if (!name) throw new InvalidArgumentError('It must look like "Authorization: Bearer abc".')
  return { ...headers, [name.toLowerCase()]: value.trim() }
}

interface DrillFlags extends Omit<DrillOptions, 'url' | 'headers'>, ReportOptions {
  header?: Record<string, string>
  strict?: boolean
}

const defaults = DRILL_DEFAULTS
const command = new Command('drill')
  .description("stand in for your stack's deepest dependency, fail in several ways, and judge how the stack retries")
  .argument('<url>', 'a GET of this must reach the dependency', (text) => httpUrl(text))
  .requiredOption('--port <port>', 'where the stack expects the dependency', between(1, 65_535))
  .option('--host <address>', 'where the stand-in listens', defaults.host)
  .option('--reply <json>', "the body of the stand-in's healthy answers", defaults.reply)
  .option('--ignore <paths...>', 'path prefixes at the stand-in that no call causes, such as /health')
  .option('--post <url>', 'a URL, or a path at the entry, that writes to the dependency; without it no POST is sent')
  .option('--body <json>', 'the body of each POST', defaults.body)
  .option('--header <line>', 'a header for every call; may be repeated', addHeader)
  .addOption(new Option('--only <checks...>', 'run only these').choices(DRILL_CHECKS))
  .addOption(new Option('--skip <checks...>', 'leave these out').choices(DRILL_CHECKS))
  .addOption(new Option('--faults <names...>', 'to recover from').choices(DRILL_FAULTS).default(defaults.faults))
  .option('--rate <calls>', 'calls a second under load', between(1, 1000), defaults.rate)
  .option('--fault-ms <ms>', 'how long each fault lasts', between(1, 120_000), defaults.faultMs)
  .option('--timeout-ms <ms>', 'how long to wait for the entry', between(1, 600_000), defaults.timeoutMs)
  .option('--settle-ms <ms>', 'the silence that ends the retries of a call', between(1, 60_000), defaults.settleMs)
  .option('--retry-after-s <s>', 'the wait that the stand-in asks for', between(1, 600), defaults.retryAfterS)
  .option('--max-amplification <n>', 'for one call', between(1, 10_000, false), defaults.maxAmplification)
  .option('--max-load <n>', 'in an outage, as a multiple of the usual', between(0, 10_000, false), defaults.maxLoad)
  .option('--max-recovery-ms <ms>', 'after a fault', between(0, 120_000), defaults.maxRecoveryMs)
  .option('--strict', 'count advice, and what could not be observed, as failures')
  .addHelpText('after', EXAMPLES)

export const drillCommand = reportOptions(command).action(async (url: string, flags: DrillFlags) => {
  const { runDrill } = await import('../lab/drill/drill.ts')
  const progress = new Progress(process.stderr, 0)
  try {
    const post = flags.post === undefined ? undefined : httpUrl(flags.post, url)
    const options = { ...flags, url, post, headers: flags.header ?? {} }
    const report = await runDrill(options, (label, share) => progress.show(label, share)).finally(() =>
      progress.clear(),
    )
    writeReport(report, flags)
    const failed = report.findings?.some(({ verdict }) => (flags.strict ? verdict !== 'pass' : verdict === 'fail'))
    process.exitCode = failed ? 1 : 0
  } catch (error) {
    if (error instanceof InvalidArgumentError) command.error(`--post: ${error.message}`, { exitCode: 2 })
    if (error instanceof DrillError || error instanceof ConfigError) {
      command.error(printable(error.message), { exitCode: 2 })
    }
    throw error
  }
})
