export const STYLE = `
[data-tone=good] { --tone: var(--green) }
[data-tone=warn] { --tone: var(--orange) }
[data-tone=bad] { --tone: var(--red) }
[data-tone=plain] { --tone: var(--grey) }
a { color: inherit }
header { display: flex; flex-wrap: wrap; gap: 2px 20px; align-items: baseline; justify-content: space-between }
header p { margin: 0; font-size: 13px }
h1 { font-size: 21px }
h1 span { font-weight: 400 }
footer { margin-top: 16px; font-size: 13px }
.verdict {
  margin: 12px 0; padding: 12px 16px; border-left: 5px solid var(--tone, var(--grey)); border-radius: 8px;
  background: color-mix(in srgb, var(--tone, var(--grey)) 11%, var(--card));
}
.verdict > * + * { margin-top: 4px }
.verdict a, .verdict b { color: var(--tone); font-size: 17px; font-weight: 650 }
main { display: grid; gap: 12px; grid-template-columns: minmax(0, 1fr) }
.stale .verdict { position: sticky; top: 0; z-index: 2 }
.stale main { filter: grayscale(1) }
.stale .card { border-style: dashed }
summary { cursor: pointer }
summary::marker { color: var(--muted) }
summary > * { margin-left: 8px }
summary h2 { display: inline; margin: 0 0 0 4px; font-size: 19px }
summary .muted { display: inline-block; font-size: 13px }
.pill {
  display: inline-block; padding: 0 9px; border-radius: 11px; font-size: 13px; font-weight: 600; white-space: nowrap;
  color: var(--tone); background: color-mix(in srgb, var(--tone) 11%, var(--card));
}
.tiles { display: grid; gap: 8px; grid-template-columns: repeat(6, minmax(0, 1fr)); margin: 12px 0 0 }
.tile { padding: 8px 10px; border-radius: 6px; background: var(--page) }
.tile dt, .tile dd.muted { color: var(--muted); font-size: 12px; font-weight: 400 }
.tile dd { margin: 0; font-size: 25px; font-weight: 600; line-height: 1.3; font-variant-numeric: tabular-nums }
.tile dd[data-tone], td[data-tone] { color: var(--tone) }
.upstream .cards { gap: 14px 28px; margin-top: 14px }
.upstream .cards > * { min-width: 0 }
.upstream h3 { font-size: 13px }
.upstream p { margin: 7px 0 0; font-size: 14px }
.upstream :is(th, td) { overflow-wrap: normal }
:is(.servers, .reasons) :is(th, td) { padding-inline: 4px }
:is(.servers, .reasons) :is(th, td):first-child { padding-left: 0; white-space: normal; overflow-wrap: anywhere }
:is(.servers, .reasons) :is(th, td):last-child { padding-right: 0 }
.reasons small { display: block }
td small { color: var(--muted); font-size: 12px }
@media (max-width: 900px) { .tiles { grid-template-columns: repeat(3, minmax(0, 1fr)) } }
@media (max-width: 520px) {
  .tiles { grid-template-columns: repeat(2, minmax(0, 1fr)) }
  .servers, .reasons { font-size: 13px }
  .servers :is(th, td):last-child { display: none }
}
`
