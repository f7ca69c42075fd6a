import { pathToFileURL } from 'node:url'
import { afterAll, beforeAll, describe, expect, it } from 'vitest'
import { hasChromium, launchChromium, openPage } from '../../../test/support/chromium.ts'
import { writeFiles } from '../../../test/support/files.ts'
import { renderHtml } from './html.ts'
import { Progress } from './progress.ts'
import { summarise } from './summary.ts'
import { renderTerminal } from './terminal.ts'

const timeline = (goodput) => ({
  stepMs: 1000,
  faults: [{ label: 'db is down', fromMs: 1000, toMs: 2000 }],
  load: [10, 30, 30, 10],
  goodput,
  p99Ms: [5, null, 900, 5],
  breakerOpen: [0, 1, 0, 0],
})

const REPORT = {
  title: 'outage',
  summary: [{ label: 'What happened', text: '1 s to 2 s: db is down.' }],
  facts: ['seed 1'],
  findings: [
    { check: 'jitter', verdict: 'fail', observed: 'Waits were equal.', fix: 'Add jitter.' },
    { check: 'keys', verdict: 'not-observed', observed: 'No POST came.' },
  ],
  runs: [
    { name: 'naive', figures: { success: 0.25, amplification: 3, recoveryMs: null }, timeline: timeline([7, 0, 0, 0]) },
    {
      name: 'ours',
      figures: { success: 0.9999, amplification: 1.1, recoveryMs: 1500 },
      timeline: timeline([7, 1, 4, 7]),
    },
  ],
}

const named = (name) => ({
  title: name,
  description: name,
  summary: [{ label: 'Why', text: name }],
  facts: [name],
  findings: [{ check: name, verdict: 'pass', observed: name, fix: name }],
  runs: [
    {
      name,
      description: name,
      figures: { success: 1 },
      loadByService: { [name]: 1 },
      timeline: { ...timeline([1, 2, 3, 4]), faults: [{ label: name, fromMs: 0, toMs: 1 }] },
    },
  ],
})

describe('the summary', () => {
  const run = (name, success, amplification, recoveryMs?) => ({
    name,
    description: `It is ${name}.`,
    figures: { success, amplification, recoveryMs },
    timeline: timeline([1, 1, 1, 1]),
  })
  const said = (...args) => summarise(...args).summary.map(({ label, text }) => `${label}: ${text}`)

  it('says what happened, who did best, why, and at what price', () => {
    expect(said([run('naive', 0.25, 3, null), run('shy', 0.6, 0.5, 1500), run('ours', 0.9, 1.1, 1500)])).toEqual([
      'What happened: 1 s to 2 s: db is down. Over the run, success was 90.0% at best and 25.0% at worst; load was 0.50× at best and 3.00× at worst. With naive, calls were still failing at the end.',
      'Best success: ours (90.0%). The worst was naive (25.0%).',
      'Why: With ours: It is ours. With naive: It is naive. Between the two, that means load 1.10× against 3.00× and recovery 1.5 s against > 2 s.',
      'The price: With ours, load 1.10× against 0.50× with shy.',
    ])
  })

  it('turns to load when success does not differ, and names all that tie', () => {
    const runs = [run('naive', 0, 81), run('ours', 0, 0.02), run('shy', 0, 0)]
    expect(summarise(runs).focus).toBe('amplification')
    expect(said(runs)[1]).toBe('Best load: shy (0.00×) and ours (0.02×). The worst was naive (81.00×).')
    expect(said([...runs, run('eager', 0, 81)])[1]).toMatch('The worst were naive and eager (81.00×).')
  })

  it('ranks a run that never recovered last, and does not let it make the others tie', () => {
    const runs = [run('naive', 1, 1, null), run('slow', 1, 1, 1500), run('ours', 1, 1, 0)]
    expect(said(runs, 'recovery')[1]).toBe('Best recovery: ours (0 ms). The worst was naive (> 2 s).')
  })

  it('names no winner where there is none', () => {
    expect(said([run('a', 1, 1), run('b', 1, 1)]).slice(1)).toEqual(['Best load: All did equally well.'])
    expect(said([run('a', 1, 1)])).toHaveLength(1)
    expect(said([run('a', null, null), run('b', null, null)])).toEqual([expect.stringContaining('No call was made')])
  })
})

describe('in a terminal', () => {
  it('shows the figures that there are, and each finding with its fix', () => {
    expect(renderTerminal(REPORT)).toBe(`outage
seed 1

What happened 1 s to 2 s: db is down.

       success   load  recovery  goodput over time
─────  ───────  ─────  ────────  ─────────────────
naive    25.0%  3.00×     > 2 s               █▁▁▁
ours     99.9%  1.10×     1.5 s               █▂▅█

load: requests sent to the dependency for each call.

FAIL          jitter
              Waits were equal.
              Fix: Add jitter.
not observed  keys
              No POST came.`)
  })

  it('lets no control character through', () => {
    expect(renderTerminal(named('a\x1b[2J\rb')).replaceAll('\n', '')).not.toMatch(/\p{Cc}/u)
  })

  it('shows progress only once a run has gone on for a while', () => {
    const shown = (everyMs) => {
      const lines = []
      new Progress({ write: (line) => lines.push(line) }, everyMs).show('ours', 0.426)
      return lines
    }
    expect([shown(Infinity), shown(0)]).toEqual([[], [' 42% ours\n']])
  })
})

describe.skipIf(!hasChromium())('in a browser', () => {
  let browser
  beforeAll(async () => {
    browser = await launchChromium()
  })
  afterAll(() => browser.close())

  const open = (report, options?) =>
    openPage(browser, pathToFileURL(writeFiles({ 'report.html': renderHtml(report) })).href, options)

  /** Whether the first chart has any pixel in the colour that the page's theme calls `name`. */
  const hasColor = (name) => {
    const canvas = document.querySelector('canvas')
    const hex = getComputedStyle(document.documentElement).getPropertyValue(name).trim()
    const pixels = new Uint32Array(canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.buffer)
    return pixels.includes(Number(`0xff${hex.slice(5)}${hex.slice(3, 5)}${hex.slice(1, 3)}`))
  }

  it('draws every chart with no network, and follows a change of theme', async () => {
    const { page, errors, requests } = await open(REPORT, { colorScheme: 'light', deviceScaleFactor: 2 })
    expect(await page.locator('canvas').count()).toBe(6)
    await page.waitForFunction(hasColor, '--orange')
    await page.emulateMedia({ colorScheme: 'dark' })
    await page.waitForFunction(hasColor, '--orange')
    expect(await page.locator('canvas').count()).toBe(6)
    expect(await page.locator('.finding.fail').innerText()).toContain('Fix: Add jitter.')
    expect([errors, requests.length]).toEqual([[], 1])
  })

  it('shows the values under the pointer for every run at once', async () => {
    const { page } = await open(REPORT)
    const first = page.locator('.u-over').first()
    await first.hover({ position: { x: (await first.boundingBox()).width * 0.35, y: 20 } })
    await expect.poll(() => page.locator('.run').last().innerText(), { timeout: 30_000 }).toMatch(/30\/s[\s\S]*1\/s/)
  })

  it('fits a phone, after starting wide', async () => {
    const { page } = await open(named('x'.repeat(60)))
    await page.setViewportSize({ width: 360, height: 700 })
    const widths = () => [document.documentElement.scrollWidth, document.querySelector('canvas').clientWidth < 360]
    await expect.poll(() => page.evaluate(widths), { timeout: 30_000 }).toEqual([360, true])
  })

  it('draws bars for the figure in focus, and on a phone names the columns out of sight', async () => {
    const figures = { goodput: 1000, peakLoad: 10_000, wasted: 0.5, p50Ms: 100, p99Ms: 900 }
    const runs = REPORT.runs.map((run) => ({ ...run, figures: { ...run.figures, ...figures } }))
    const { page } = await open({ ...REPORT, runs, focus: 'amplification' })
    expect(await page.locator('.focus').allInnerTexts()).toEqual(['load', '3.00×', '1.10×'])
    const widths = await page.locator('.bar i').evaluateAll((bars) => bars.map(({ style }) => style.width))
    expect([widths, await page.locator('.more').isVisible()]).toEqual([['100%', '36.7%'], false])
    await page.setViewportSize({ width: 360, height: 700 })
    await page.getByText(/^Scroll for .*p99, recovery →$/).waitFor()
  })

  it('keeps names as text', async () => {
    const name = `</script></title><b id="mine">"&amp;' $& <!--`
    const { page, errors } = await open(named(name))
    expect([await page.title(), await page.locator('h1').innerText()]).toEqual([name, name])
    expect(await page.locator('#mine').count()).toBe(0)
    expect([await page.locator('canvas').count(), errors]).toEqual([3, []])
  })
})
