/** Charts read these colours too, and add transparency to them, so each has six hex digits. */
export const THEME = `
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #ffffff; --text: #1b2028; --muted: #5c6675; --border: #dde1e7; --grid: #e9ecf0;
  --blue: #2563eb; --green: #087049; --orange: #a94a06; --red: #bd1c28; --purple: #7c3aed; --grey: #59626e;
  --shade: #cf222e14;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #0e1116; --card: #171b22; --text: #e6e9ee; --muted: #9aa4b2; --border: #2b323d; --grid: #252b35;
    --blue: #6ea8fe; --green: #3ecf8e; --orange: #f5a35c; --red: #ff7b72; --purple: #b794f6; --grey: #9aa4b2;
    --shade: #ff7b721f;
  }
}
* { box-sizing: border-box }
body {
  margin: 0 auto; padding: clamp(14px, 3vw, 32px); max-width: 1280px; overflow-wrap: anywhere;
  background: var(--page); color: var(--text); font: 15px/1.5 system-ui, sans-serif;
}
h1 { margin: 0; font-size: 26px; line-height: 1.2 }
h2 { margin: 28px 0 10px; font-size: 17px }
h3 { margin: 0; font-size: 15px }
.muted { color: var(--muted) }
.card { min-width: 0; padding: 14px; background: var(--card); border: 1px solid var(--border); border-radius: 8px }
.cards { display: grid; gap: 12px; grid-template-columns: repeat(auto-fit, minmax(min(340px, 100%), 1fr)) }
.scrolls { overflow-x: auto }
table { width: 100%; border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: 7px 10px; text-align: right; white-space: nowrap }
th:first-child, td:first-child { text-align: left }
thead th { color: var(--muted); font-size: 12px; font-weight: 500 }
tbody tr { border-top: 1px solid var(--border) }
.uplot { position: relative; display: flex; flex-direction: column-reverse; font-family: inherit }
.u-over { touch-action: pan-y pinch-zoom }
.u-legend { margin: 0; font-size: 12px; text-align: left; color: var(--muted) }
.u-legend tr { border: 0 }
.u-legend .u-series:first-child { position: absolute; z-index: 1; left: 54px; top: 20px; pointer-events: none }
.u-legend .u-series:first-child th, .u-legend .u-value:empty { display: none }
.u-legend .u-series:first-child .u-value { padding: 0 4px; border-radius: 4px; background: var(--card) }
.u-legend .u-series > * { padding: 0 2px 0 0; font-weight: 400 }
.u-legend.u-inline tr { margin-right: 8px }
.u-legend .u-marker { width: 12px; height: 3px; border-radius: 2px }
.u-legend .u-series > .u-value { padding-left: 3px; color: var(--text); font-weight: 600 }
.u-legend.u-inline.u-live th::after { content: none }
.u-hz .u-cursor-x { border-color: var(--muted) }
`
