// The long soak: npm run soak -- --help. The method is in soak.ts.
import { randomInt } from 'node:crypto'
import { Command, InvalidArgumentError } from 'commander'
import { hasPostgres } from '../support/postgres.ts'
import { soak } from './soak.ts'

const ROUND_MS = 15_000

function positive(text) {
  if (Number(text) > 0 && Number.isFinite(Number(text))) return Number(text)
  throw new InvalidArgumentError('It must be a number above 0.')
}

const { minutes, rate, seed } = new Command('npm run soak --')
  .option('--minutes <count>', 'how long the load lasts, rounded up to whole minutes', positive, 10)
  .option('--rate <count>', 'calls a second', positive, 50)
  .option('--seed <number>', 'repeats the calls and faults of an earlier run', positive, randomInt(1, 1e6))
  .addHelpText('after', '\nExample:\n  npm run soak -- --minutes 2 --seed 7')
  .parse()
  .opts()

const show = (measure, value) => (['heap', 'rss'].includes(measure) ? `${(value / 2 ** 20).toFixed(2)} MB` : value)

function onRound(faults, samples) {
  console.log(faults.map(({ kind, name }) => (kind === 'outage' ? kind : `${kind} ${name}`)).join(', '))
  for (const [name, sample] of Object.entries(samples)) {
    const figures = Object.entries(sample).map(([measure, value]) => `${measure} ${show(measure, value)}`)
    console.log(`  ${name.padEnd(10)}${figures.join(', ')}`)
  }
}

if (!hasPostgres()) process.exit(1)
// An orderly exit ends PostgreSQL, and removes its files.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))
console.log(`Seed ${seed}`)
const roundsPerHalf = (Math.ceil(minutes) * 60_000) / ROUND_MS / 2
const { problems, usage, traffic, books, played } = await soak({
  seed,
  rate,
  roundMs: ROUND_MS,
  roundsPerHalf,
  onRound,
})

for (const { name, measure, warm, last, most } of usage) {
  const [from, to, peak] = [warm, last, most].map((value) => show(measure, value))
  console.log(`${name.padEnd(10)}${measure.padEnd(10)}${from} when warm, ${to} at the end, ${peak} at most`)
}
console.table(traffic.counts)
console.table([played])
console.log(`${books.orders.length} writes were committed, ${books.cutCommits} of them with the COMMIT's answer lost.`)
console.log(`${traffic.replays} were confirmed twice.`)
console.log(`By the wall clock, the latest call settled ${traffic.worstOverrunMs.toFixed(0)} ms after its deadline.`)
console.log([`Problems: ${problems.length}`, ...problems].join('\n'))
process.exitCode = problems.length > 0 ? 1 : 0
