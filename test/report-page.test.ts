// The page's script is a function's source text, so each tool that rewrites the source could break it.
import { execFile } from 'node:child_process'
import { pathToFileURL } from 'node:url'
import { promisify } from 'node:util'
import { describe, expect, it, onTestFinished } from 'vitest'
import { hasChromium, launchChromium, openPage } from './support/chromium.ts'
import { writeFiles } from './support/files.ts'

describe.skipIf(!hasChromium())("the report's charts", () => {
  it.each([
    ['the build', ['dist/cli.js']],
    ['source', ['--import', 'tsx', 'src/cli.ts']],
  ])('are drawn when the command runs from %s', async (_, command) => {
    const file = writeFiles({ 'report.html': '' })
    await promisify(execFile)(process.execPath, [...command, 'simulate', 'blip', '--html', file])
    const browser = await launchChromium()
    onTestFinished(() => browser.close())
    const { page, errors } = await openPage(browser, pathToFileURL(file).href)
    // Two for each of six strategies, and one more for the two that have a breaker.
    expect([await page.locator('canvas').count(), errors]).toEqual([14, []])
  })
})
