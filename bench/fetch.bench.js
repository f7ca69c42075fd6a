// What a fetch wrapper adds on loopback to a request whose body is read: the time that a lone request takes, and the
// client's CPU time for each of 16 at once.
import { CASES, compareClients } from './support/client-rounds.js'
import { printTable } from './support/measure.js'

const LANES = { 'Microseconds of CPU a request, 16 at a time': 16, 'Microseconds that a lone request takes': 1 }

const contenders = {
  'bare fetch': async () => fetch,
  createFetch: async () => (await import('stormless')).createFetch(),
  'createFetch, deadlineMs': async () => (await import('stormless')).createFetch({ deadlineMs: 2000 }),
  'fetch + AbortSignal.timeout': async () => (url, init) => fetch(url, { ...init, signal: AbortSignal.timeout(2000) }),
  // The least that any wrapper must do to cut a request and to tell the server its deadline.
  'fetch + an idle signal and a header': async () => (url, init) =>
    fetch(url, {
      ...init,
      signal: new AbortController().signal,
      headers: { ...init?.headers, 'request-timeout-ms': '2000' },
    }),
  ky: async () => (await import('ky')).default,
}

const readWhole = (send) => async (url, init) => (await send(url, init)).arrayBuffer()

await compareClients(
  async (name) => readWhole(await contenders[name]()),
  async (measure) => {
    for (const [title, lanes] of Object.entries(LANES)) {
      const rows = Object.keys(contenders).map((contender) => ({ contender }))
      for (const [column, round] of Object.entries(CASES)) {
        const costs = await measure(Object.keys(contenders), { ...round, lanes })
        for (const row of rows) {
          const cost = costs[row.contender]
          row[column] = `${cost.toFixed(0)} (${(cost / costs['bare fetch']).toFixed(2)}×)`
        }
      }
      printTable(title, rows)
    }
  },
)
