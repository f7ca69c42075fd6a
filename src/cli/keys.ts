import { existsSync } from 'node:fs'
import { Command, InvalidArgumentError, Option } from 'commander'
import { listUnknown, type Resolution, resolveUnknown } from '../idempotency/operator.ts'
import type { Store } from '../idempotency/store.ts'
import { openStore } from '../stores/open.ts'

const LIST_EXAMPLE = `
  stormless keys list --store sqlite:keys.db`
const RESOLVE_EXAMPLES = `
  stormless keys resolve ID --store sqlite:keys.db --status 201 --json '{"id":"ch_1"}'
  stormless keys resolve ID --store sqlite:keys.db --rerun`

interface KeysFlags {
  store: string
  scope?: string
  step?: string
  rerun?: boolean
  status?: number
  json?: { value: unknown }
}

const storeOption = () =>
  new Option('--store <url>', 'sqlite:FILE, postgres://… or redis://…').env('STORMLESS_STORE').makeOptionMandatory()

function parseJson(text: string) {
  try {
    return { value: JSON.parse(text) }
  } catch {
    throw new InvalidArgumentError('It is not JSON.')
  }
}

async function withStore(command: Command, use: (store: Store) => Promise<void>): Promise<void> {
  const url = command.opts<KeysFlags>().store
  // Opening would make an empty file, and a mistyped path would look like a store with nothing to settle.
  if (url.startsWith('sqlite:') && !existsSync(url.slice('sqlite:'.length))) command.error(`${url} does not exist`)
  try {
    const { store, close } = await openStore(url, { allowLoss: true })
    await use(store).finally(close)
  } catch (error) {
    command.error((error as Error).message || `The store cannot be reached: ${(error as { code?: string }).code}`)
  }
}

const list = new Command('list')
  .description('print each unknown outcome as a line of JSON, oldest first')
  .addOption(storeOption())
  .option('--scope <scope>', "only one caller's")
  .option('--step <name>', 'also print the key derived for this step')
  .addHelpText('after', `\nExample:${LIST_EXAMPLE}`)
  .action(({ scope, step }: KeysFlags, command: Command) =>
    withStore(command, async (store) => {
      for (const outcome of await listUnknown(store, { scope })) {
        process.stdout.write(`${JSON.stringify({ ...outcome, derivedKey: step && outcome.deriveKey(step) })}\n`)
      }
    }),
  )

const resolve = new Command('resolve')
  .description('settle one unknown outcome')
  .argument('<id>', 'as printed by list')
  .addOption(storeOption())
  .addOption(new Option('--rerun', 'it had no effect: let the next retry run it').conflicts(['status', 'json']))
  .option('--status <code>', 'it took effect: the status that retries get', Number)
  .option('--json <json>', 'the body that retries get or, without --status, the value of runOnce', parseJson)
  .addHelpText('after', `\nExamples:${RESOLVE_EXAMPLES}`)
  .action((id: string, { rerun, status, json }: KeysFlags, command: Command) => {
    const resolution: Resolution | undefined = rerun
      ? 'rerun'
      : status === undefined
        ? json
        : { status, body: json?.value }
    if (!resolution) return command.error('Say what happened, with --rerun, --status or --json', { exitCode: 2 })
    return withStore(command, async (store) => {
      if (!(await resolveUnknown(store, id, resolution))) throw new Error(`${id} is not an unknown outcome`)
      process.stdout.write(`Settled ${id}\n`)
    })
  })

export const keysCommand = new Command('keys')
  .description('list and settle idempotency keys whose outcome is unknown')
  .addCommand(list)
  .addCommand(resolve)
  .addHelpText('after', `\nExamples:${LIST_EXAMPLE}${RESOLVE_EXAMPLES}`)
