// How `simulate` and `drill` hand over their report.
import { writeFileSync } from 'node:fs'
import type { Command } from 'commander'
import { fail, printable } from '../config/error.ts'
import { renderHtml } from '../lab/report/html.ts'
import { renderTerminal } from '../lab/report/terminal.ts'
import type { Report } from '../lab/report/types.ts'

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
