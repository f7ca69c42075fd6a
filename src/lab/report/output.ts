import { writeFileSync } from 'node:fs'
import type { Command } from 'commander'
import { fail, printable } from '../../config/error.ts'
import { renderHtml } from './html.ts'
import { renderTerminal } from './terminal.ts'
import type { Report } from './types.ts'

export interface ReportOptions {
  json?: boolean
  html?: string
}

export const reportOptions = (command: Command) =>
  command
    .option('--json', 'print the report as JSON instead of a table')
    .option('--html <file>', 'also write it as one offline page, with charts')

/** Prints first, so that a file that cannot be written does not lose the result. That throws a `ConfigError`. */
export function writeReport(report: Report, { json, html }: ReportOptions): void {
  process.stdout.write(`${json ? JSON.stringify(report) : renderTerminal(report)}\n`)
  if (html === undefined) return
  const page = renderHtml(report)
  try {
    writeFileSync(html, page)
  } catch (error) {
    fail({ file: html }, `cannot write the report: ${(error as Error).message}`)
  }
  process.stderr.write(`\nWrote ${printable(html)}\n`)
}

/** Shows on stderr how far a long run has come: in place on a terminal, and as an occasional line in a log. */
export class Progress {
  readonly #stream: NodeJS.WriteStream
  readonly #everyMs: number
  #shownAt = performance.now()

  constructor(stream: NodeJS.WriteStream = process.stderr, everyMs = stream.isTTY ? 250 : 5000) {
    this.#stream = stream
    this.#everyMs = everyMs
  }

  /** `share` runs from 0 to 1. */
  show(label: string, share: number): void {
    if (performance.now() - this.#shownAt < this.#everyMs) return
    this.#shownAt = performance.now()
    const line = `${String(Math.floor(share * 100)).padStart(3)}% ${printable(label).slice(0, 70)}`
    this.clear()
    this.#stream.write(this.#stream.isTTY ? line : `${line}\n`)
  }

  clear(): void {
    if (this.#stream.isTTY) this.#stream.write('\r\x1b[K')
  }
}
