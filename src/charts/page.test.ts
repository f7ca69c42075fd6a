import { pathToFileURL } from 'node:url'
import { describe, expect, it, onTestFinished } from 'vitest'
import { hasChromium, launchChromium, openPage } from '../../test/support/chromium.ts'
import { writeFiles } from '../../test/support/files.ts'
import { html } from './html.ts'
import { renderPage } from './page.ts'

it('escapes values, but not nested templates', () => {
  expect(html`<p>${['<a>', html`<i>${'"&'}</i>`, 0, false, undefined]}</p>`.text).toBe(
    '<p>&#60;a&#62;<i>&#34;&#38;</i>0</p>',
  )
})

describe.skipIf(!hasChromium())('a chart', () => {
  it('is updated in place, and rebuilt only when its lines change', async () => {
    const browser = await launchChromium()
    onTestFinished(() => browser.close())
    const main = (draw, label) => {
      const element = document.querySelector('div')
      const canvases = [[label], [label], [label, 'other']].map((labels, round) => {
        const lines = labels.map((text) => ({ label: text, color: 'blue', values: [round, 1] }))
        draw(element, { x: [0, 1], unit: 'count', lines })
        return element.querySelector('canvas')
      })
      document.title = `${canvases[0] === canvases[1]} ${canvases[1] === canvases[2]} ${element.children.length}`
    }
    const label = '</script><b>'
    const file = writeFiles({ 'page.html': renderPage({ title: '', body: html`<div></div>`, main, data: label }) })
    const { page, errors } = await openPage(browser, pathToFileURL(file).href)
    expect([await page.title(), errors]).toEqual(['true false 1', []])
    expect(await page.locator('.u-label').nth(1).innerText()).toBe(label)
  })
})
