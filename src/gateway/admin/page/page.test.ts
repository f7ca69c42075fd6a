import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { watched } from '../../../../test/support/admin.ts'
import { hasChromium, launchChromium, openPage } from '../../../../test/support/chromium.ts'
import { ask, oneRoute } from '../../../../test/support/gateway.ts'
import { faulty } from '../../../../test/support/http.ts'
import { until } from '../../../../test/support/waiting.ts'

const slot = (page, name) => page.locator(`[data-slot="${name}"]`)
const shows = (page, name, text) => until(async () => expect(await slot(page, name).innerText()).toMatch(text))

describe.skipIf(!hasChromium())('the status page', () => {
  let browser
  beforeAll(async () => {
    browser = await launchChromium()
  })
  afterAll(() => browser.close())

  test('shows a breaker open and close, and says when the gateway is gone', async () => {
    const servers = [await faulty(), await faulty()]
    const settings = { upstream: { breaker: { failures: 4, holdMs: 0 } }, route: { attempts: 1 } }
    const gateway = await watched(oneRoute(servers, settings))
    const { page, errors, requests } = await openPage(browser, gateway.adminUrl)
    await shows(page, 'verdict', 'No calls')
    await shows(page, 'breaker', 'closed')

    for (const server of servers) await server.play({ kind: 'error' })
    while ((await ask(gateway)).text === 'error 503');
    await shows(page, 'breaker', 'open')
    await shows(page, 'verdict', 'app is down: breaker open')
    await shows(page, 'reasons', /breaker-open.*refused/s)
    expect(await page.title()).toBe('app is down · stormless')

    for (const server of servers) await server.play()
    await until(async () => expect((await ask(gateway)).status).toBe(200))
    await shows(page, 'breaker', 'closed')
    await shows(page, 'breaker-note', 'last open at')
    expect(await slot(page, 'servers').locator('tr').count()).toBe(2)
    expect(await page.locator('canvas').count()).toBe(3)
    expect(errors).toEqual([])
    expect(requests.filter((url) => !url.startsWith(gateway.adminUrl))).toEqual([])

    await gateway.close()
    await shows(page, 'verdict', 'The gateway does not answer: these figures are from')
    await page.close()
  })

  test('fits a phone, keeps names as text, folds many upstreams but for those in trouble, and follows a reload', async () => {
    const servers = [(await faulty({ faults: [{ kind: 'error' }] })).url]
    const odd = `<img src=x>${'long'.repeat(20)}`
    const configOf = (...names) => ({
      listen: 0,
      upstreams: Object.fromEntries(names.map((name) => [name, { servers, breaker: { failures: 1 } }])),
      routes: names.map((upstream, index) => ({ path: `/${index}`, upstream, attempts: 1 })),
    })
    const gateway = await watched(configOf(odd, 'b', 'c', 'd', 'e'))
    await ask(gateway, '/0')
    const { page, errors } = await openPage(browser, gateway.adminUrl, { viewport: { width: 360, height: 700 } })
    await shows(page, 'verdict', `${odd} is down`)
    expect(await page.locator('details[open] h2').allInnerTexts()).toEqual([odd])
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360)
    await page.locator('summary').last().click()
    await page.locator('details').last().locator('canvas').first().waitFor()

    await gateway.reload(configOf('b', 'f'))
    await until(async () => expect(await slot(page, 'name').allInnerTexts()).toEqual(['b', 'f']))
    expect(errors).toEqual([])
    await page.close()
  })
})
