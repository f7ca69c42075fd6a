import { createHash } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { createDraw } from './browser.ts'
import { Html, html } from './html.ts'
import { THEME } from './theme.ts'
import type { Draw } from './types.ts'

export interface Page<Data, Parts> {
  readonly title: string
  readonly body: Html
  /** CSS to add to the theme's. */
  readonly style?: string
  /** Runs in the browser, where it arrives as source text. So it may use nothing from outside its own body. */
  readonly main: (draw: Draw, data: Data, parts: Parts) => void
  /** Functions for `main`, which arrive in the same way. */
  readonly parts?: Parts
  /** Reaches `main` as JSON. */
  readonly data: Data
}

const fromUplot = (file: string) => readFileSync(createRequire(import.meta.url).resolve(`uplot/dist/${file}`), 'utf8')

/** A whole page in one string. It runs no script but its own, and can fetch only from where it was served. */
export function renderPage<Data, Parts extends object>(page: Page<Data, Parts>): string {
  const { title, body, style = '', main, parts = {}, data } = page
  const partsText = Object.entries(parts).map(([name, part]) => `${name}: ${part}`)
  const script = [
    fromUplot('uPlot.iife.min.js'),
    // Loaders that run TypeScript through esbuild wrap inner functions in this helper.
    'const __name = (named) => named;',
    `(${main})((${createDraw})(uPlot), JSON.parse(document.getElementById('data').textContent), { ${partsText} })`,
  ].join('\n')
  const hash = createHash('sha256').update(script).digest('base64')
  const policy = `default-src 'none'; script-src 'sha256-${hash}'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:`
  return html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<link rel="icon" href="data:,">
<title>${title}</title>
<style>${new Html(fromUplot('uPlot.min.css') + THEME + style)}</style>
</head>
<body>
${body}
<script id="data" type="application/json">${new Html(JSON.stringify(data ?? null).replaceAll('<', '\\u003c'))}</script>
<script>${new Html(script)}</script>
</body>
</html>
`.text
}
