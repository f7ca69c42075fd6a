import { fork } from 'node:child_process'
import { once } from 'node:events'

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1]

/** Runs a file in a process of its own, so that no contender warms or slows another, and gives what it `reply`s. */
export async function inProcess(file, ...args) {
  const child = fork(file, args.map(String), { execArgv: ['--expose-gc'] })
  let answer
  child.once('message', (message) => {
    answer = message
  })
  const [code] = await once(child, 'close')
  if (answer === undefined) throw new Error(`${file} ${args.join(' ')} ended with status ${code} and no result`)
  return answer
}

export const reply = (result) => process.send(result, () => process.exit(0))

/** Prints rows of the same shape as a Markdown table. */
export function printTable(title, rows) {
  const cells = [Object.keys(rows[0]), ...rows.map((row) => Object.values(row).map(String))]
  const widths = cells[0].map((_, column) => Math.max(...cells.map((row) => row[column].length)))
  cells.splice(
    1,
    0,
    widths.map((width) => '-'.repeat(width)),
  )
  const lines = cells.map((row) => `| ${row.map((cell, column) => cell.padEnd(widths[column])).join(' | ')} |`)
  console.log(`${title}\n\n${lines.join('\n')}\n`)
}
