// Chromium and Firefox from PATH, driven alike. Playwright cannot drive a stock Firefox ESR. Nothing is downloaded.
import puppeteer from 'puppeteer-core'
import { chromiumPath, hasChromium } from './chromium.ts'
import { findProgram, isInstalled } from './programs.ts'

const firefoxPath = findProgram('firefox-esr') ?? findProgram('firefox')
// Chromium's sandbox refuses to run as root.
const args = ['--disable-gpu', '--disable-quic', ...(process.getuid?.() === 0 ? ['--no-sandbox'] : [])]
const PATIENT = { timeout: 60_000 }

export const BROWSERS = [
  {
    name: 'Chromium',
    isInstalled: hasChromium,
    launch: () => puppeteer.launch({ executablePath: chromiumPath, args, ...PATIENT }),
  },
  {
    name: 'Firefox',
    isInstalled: () => isInstalled(firefoxPath, 'Firefox', 'apt-get install firefox-esr'),
    launch: () => puppeteer.launch({ browser: 'firefox', executablePath: firefoxPath, ...PATIENT }),
  },
]
