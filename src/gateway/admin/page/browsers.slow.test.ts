import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { BROWSERS } from '../../../../test/support/browsers.ts'
import { serve } from '../../../../test/support/http.ts'
import { incidents } from '../../../../test/support/incidents.ts'
import { until } from '../../../../test/support/waiting.ts'
import { renderStatusPage } from './page.ts'

const slot = (name) => `[data-slot="${name}"]`
const textsOf = (page, selector) => page.$$eval(selector, (all) => all.map(({ textContent }) => textContent))
const banner = async (page) => (await textsOf(page, '.verdict > div')).join('\n')
const announces = (page, text) => until(async () => expect(await banner(page)).toMatch(text))
const boxOf = async (page, selector) => (await page.$(selector)).boundingBox()
const NAMES = ['a', 'b', 'c', 'd', 'e']

/** Serves the page with figures that a test makes up: four minutes of them, with a minute missing in the middle. */
async function madeUp() {
  const { gateway } = await incidents(['sound'])
  const status = await gateway.status()
  const [{ recent, ...model }] = status.upstreams
  const history = Array.from({ length: 240 }, (_, second) => ({
    ...recent,
    ...{ at: status.at - (239 - second) * 1000, callsPerSecond: 20, succeededPerSecond: 20, p99Ms: 49.8 },
  })).filter((_, second) => second < 90 || second >= 150)
  const feed = { health: {}, polls: 0, isUp: true, reloadError: undefined }
  const { url } = await serve((request, response) => {
    if (request.url === '/') return response.setHeader('content-type', 'text/html').end(renderStatusPage())
    const upstreams = NAMES.map((name) => {
      const findings = feed.health[name] ? [`${feed.polls}% of calls failed`] : []
      return { ...model, name, recent, history, health: feed.health[name] ?? 'healthy', findings }
    })
    feed.polls++
    response.writeHead(feed.isUp ? 200 : 503).end(JSON.stringify({ ...status, ...feed, upstreams }))
  })
  return Object.assign(feed, { url })
}

/** Runs in the page. The lowest contrast of any text, by WCAG 2's formula. */
function leastContrast() {
  const canvas = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true })
  const luminance = (colors) => {
    for (const color of colors) Object.assign(canvas, { fillStyle: color }).fillRect(0, 0, 1, 1)
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) =>
      byte / 255 <= 0.04045 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4,
    )
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05
  }
  const behind = (element) =>
    element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : []
  const texts = [...document.querySelectorAll('body *:not(script)')].filter(({ firstChild }) =>
    firstChild?.data?.trim(),
  )
  const ratios = texts.map((element) => luminance(behind(element)) / luminance([getComputedStyle(element).color]))
  return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)))
}

describe.each(BROWSERS)('the status page in $name', ({ name: browserName, isInstalled, launch }) => {
  const it = test.skipIf(!isInstalled())
  let browser
  beforeAll(async () => {
    if (isInstalled()) browser = await launch()
  })
  afterAll(() => browser?.close())

  async function visit(url, viewport = { width: 1280, height: 800 }) {
    const page = await browser.newPage()
    const errors = []
    page.on('pageerror', (error) => errors.push(error.message))
    onTestFinished(() => page.close())
    await page.setViewport(viewport)
    await page.goto(url)
    return { page, errors }
  }

  it('agrees with what real upstreams and their clients saw', async () => {
    const expected = {
      cuts: /down: 100% of calls failed, 10 responses cut short/,
      refuses: /down: .*cause: connection refused \(ECONNREFUSED\)/,
      unavailable: /down: .*cause: status 503/,
      errs: /down: .*cause: status 500/,
      flaky: /degraded: 10% of calls failed, cause: status 500/,
      hangs: /degraded: 10 calls unanswered for over 2 s/,
    }
    const { gateway, seen, play } = await incidents(['sound', ...Object.keys(expected)])
    const { page, errors } = await visit(gateway.adminUrl)
    await announces(page, 'No calls')
    const read = () => ({
      banner: [...document.querySelectorAll('.verdict > div')].map((row) => row.textContent).join('\n'),
      cards: [...document.querySelectorAll('details')].map((card) => {
        const text = (name) => card.querySelector(`[data-slot="${name}"]`).textContent
        return [text('name'), { success: text('success'), active: text('active'), reasons: text('reasons') }]
      }),
    })
    await play()
    const cards = await until(async () => {
      const { banner, cards } = await page.evaluate(read)
      for (const [name, words] of Object.entries(expected)) expect(banner).toMatch(RegExp(`${name} is ${words.source}`))
      return Object.fromEntries(cards)
    })
    expect(Object.keys(cards)).toEqual([...Object.keys(expected), 'sound'])
    for (const [name, { succeeded }] of Object.entries(seen)) {
      expect(cards[name].success, name).toBe(name === 'hangs' ? '–' : `${succeeded * 10}%`)
    }
    expect([cards.hangs.active, cards.errs.reasons]).toEqual(['10', expect.stringMatching(/^error .*1010$/)])
    for (const { name, total } of (await gateway.status()).upstreams) {
      if (name !== 'refuses') expect(total.attempts, name).toBe(seen[name].received)
    }
    expect(errors).toEqual([])
  })

  it('puts trouble first, keeps a link through changes, and folds a card again', async () => {
    const feed = await madeUp()
    feed.health = { c: 'degraded' }
    const { page } = await visit(feed.url)
    const unfolded = () => textsOf(page, 'details[open] h2')
    await until(async () => expect(await unfolded()).toEqual(['c']))
    expect(await textsOf(page, slot('name'))).toEqual(['c', 'a', 'b', 'd', 'e'])
    expect((await boxOf(page, slot('amplification'))).y).toBeLessThan(400)

    await page.click('summary')
    await page.hover('.verdict a')
    await page.mouse.down()
    const before = await banner(page)
    await until(async () => expect(await banner(page)).not.toBe(before))
    expect(await unfolded()).toEqual([])
    await page.mouse.up()
    await until(async () => expect(await unfolded()).toEqual(['c']))

    await page.focus('.verdict a')
    feed.health = { c: 'down', b: 'degraded', a: 'down' }
    await announces(page, /a is down.*c is down.*b is degraded/s)
    expect(await page.evaluate(() => document.activeElement.textContent)).toBe('c is down')
    feed.health = {}
    await until(async () => expect(await unfolded()).toEqual(['c']))
  })

  it('tells the time under the pointer, leaves a gap for a silence, and marks every stale card', async () => {
    const feed = await madeUp()
    Object.assign(feed, { health: { a: 'down', b: 'degraded', c: 'idle' }, reloadError: 'no such file' })
    const { page } = await visit(feed.url)
    await announces(page, 'The last reload failed: no such file')
    async function readoutAt(share) {
      const { x, y, width } = await boxOf(page, `${slot('latency-chart')} .u-over`)
      await page.mouse.move(x + width * share, y + 20)
      return (await textsOf(page, `${slot('latency-chart')} .u-value`)).slice(0, 2)
    }
    const time = expect.stringMatching(/^\d\d:\d\d:\d\d$/)
    await until(async () => expect(await readoutAt(0.2)).toEqual([time, '50 ms']))
    await until(async () => expect(await readoutAt(0.5)).toEqual([time, '']))
    expect(await page.evaluate(leastContrast)).toBeGreaterThanOrEqual(4.5)

    feed.isUp = false
    await announces(page, 'does not answer')
    expect(await textsOf(page, slot('health'))).toEqual(NAMES.map(() => 'stale'))
  })

  // Firefox's driver can emulate neither.
  if (browserName !== 'Chromium') return
  it('is legible in the dark, labels its time axis on a phone, and follows a finger', async () => {
    const feed = await madeUp()
    feed.health = { a: 'down', b: 'degraded', c: 'idle' }
    const { page } = await visit(feed.url, { width: 360, height: 1200, hasTouch: true })
    await page.emulateMediaFeatures([{ name: 'prefers-color-scheme', value: 'dark' }])
    await announces(page, 'a is down')
    expect(await page.evaluate(leastContrast)).toBeGreaterThanOrEqual(4.5)
    await page.evaluate(() => {
      const { fillText } = CanvasRenderingContext2D.prototype
      window.labels = new Set()
      CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
        if (text.includes(':')) window.labels.add(text)
        fillText.call(this, text, ...rest)
      }
    })
    await page.waitForFunction(() => window.labels.size >= 3)

    const { x, y } = await boxOf(page, '.u-over')
    const readout = async () => (await textsOf(page, '.u-value'))[0]
    await page.touchscreen.touchStart(x + 20, y + 40)
    await until(async () => expect(await readout()).toMatch(/:/))
    const first = await readout()
    for (const right of [60, 200]) await page.touchscreen.touchMove(x + right, y + 40)
    await until(async () => expect([first, '']).not.toContain(await readout()))
  })
})
