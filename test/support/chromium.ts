// Drives the Chromium that is on PATH. Nothing is downloaded.
import { type Browser, type BrowserContextOptions, chromium, type Page } from 'playwright-core'
import { findProgram, isInstalled } from './programs.ts'

export const chromiumPath = ['chromium', 'chromium-browser', 'google-chrome']
  .map((name) => findProgram(name))
  .find(Boolean)

/** For `describe.skipIf(!hasChromium())`. */
export const hasChromium = () => isInstalled(chromiumPath, 'Chromium', 'apt-get install chromium')

/** Playwright's own flags already turn off background networking, updates and sync. */
export const launchChromium = () =>
  chromium.launch({ executablePath: chromiumPath, args: ['--disable-gpu', '--disable-quic'] })

/** Opens `url`. `errors` collects what the page throws or logs as an error, and `requests` every URL that it asks for. */
export async function openPage(browser: Browser, url: string, options?: BrowserContextOptions) {
  const page: Page = await browser.newPage(options)
  const errors: string[] = []
  const requests: string[] = []
  page.on('pageerror', (error) => errors.push(error.message))
  page.on('console', (message) => message.type() === 'error' && errors.push(message.text()))
  page.on('request', (request) => requests.push(request.url()))
  await page.goto(url)
  return { page, errors, requests }
}
