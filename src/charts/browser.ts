import type uPlot from 'uplot'
import type { Chart, Draw, Line } from './types.ts'

/** Runs in the browser, where it arrives as source text. So it may use nothing from outside its own body. */
export function createDraw(Plot: typeof uPlot): Draw {
  const drawn = new Map<Element, { plot: uPlot; chart: Chart; layout: string }>()
  const font = '11px system-ui, sans-serif'
  const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 })
  const clockTime = (seconds: number) => new Date(seconds * 1000).toTimeString().slice(0, 8)
  const paint = (name: string) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim()

  function formatTick(value: number, unit: Chart['unit']): string {
    if (unit === 'share') return `${Math.round(value * 100)}%`
    if (unit === 'ms') return value < 1000 ? `${compact.format(value)} ms` : `${compact.format(value / 1000)} s`
    return compact.format(value) + (unit === 'rate' ? '/s' : '')
  }

  /** Measured values are noisy, so they get whole numbers, or one decimal below 10. */
  function format(value: number, unit: Chart['unit']): string {
    if (unit === 'share') return formatTick(value, unit)
    const scale = unit === 'ms' && value >= 1000 ? 1000 : 1
    const rounded = Number((value / scale).toFixed(value / scale < 10 ? 1 : 0)) * scale
    return value > 0 && rounded === 0 ? `<${formatTick(0.1, unit)}` : formatTick(rounded, unit)
  }

  /** uPlot hears only the mouse, so a finger is passed on as one. */
  function followFinger({ over }: uPlot): void {
    const follow = ({ pointerType, clientX }: PointerEvent) => {
      if (pointerType === 'mouse') return
      const { left, right, top } = over.getBoundingClientRect()
      const at = { clientX: Math.max(left + 2, Math.min(right - 2, clientX)), clientY: top + 2 }
      for (const type of ['mouseenter', 'mousemove']) over.dispatchEvent(new MouseEvent(type, at))
    }
    over.addEventListener('pointerdown', follow)
    over.addEventListener('pointermove', follow)
  }

  function shade(plot: uPlot, { shaded = [] }: Chart): void {
    const { ctx, bbox } = plot
    ctx.save()
    ctx.fillStyle = paint('shade')
    for (const [from, to] of shaded) {
      const left = Math.max(bbox.left, plot.valToPos(from, 'x', true))
      const right = Math.min(bbox.left + bbox.width, plot.valToPos(to, 'x', true))
      if (right >= left) ctx.fillRect(left, bbox.top, Math.max(right - left, 2 * Plot.pxRatio), bbox.height)
    }
    ctx.restore()
  }

  function alone(plot: uPlot, index: number): number[] {
    const values = plot.data[index] as (number | null)[]
    const isGap = (at: number) => (values[at] ?? null) === null
    return [...values.keys()].filter((at) => !isGap(at) && isGap(at - 1) && isGap(at + 1))
  }

  const series = ({ label, color, style }: Line, unit: Chart['unit']): uPlot.Series => ({
    label,
    stroke: () => paint(color),
    fill: style === 'area' ? () => `${paint(color)}2e` : undefined,
    dash: style === 'dashed' ? [4, 4] : undefined,
    width: style === 'dashed' ? 1 : 1.5,
    // A value between two gaps has no line to show it.
    points: { show: false, size: 3, width: 0, fill: () => paint(color), filter: alone },
    value: (_, value) => (value === null ? '' : format(value, unit)),
  })

  function options(element: HTMLElement, chart: Chart, latest: () => Chart): uPlot.Options {
    const { unit, wallClock = false, hideTime = false, height = 160 } = chart
    const axis = { font, stroke: () => paint('muted'), ticks: { show: false }, gap: 4 }
    const grid = { stroke: () => paint('grid'), width: 1 }
    const time = (at: number) => (wallClock ? clockTime(at) : `${Number(at.toFixed(2))} s`)
    const timeTicks: uPlot.Axis.Values = (_, ticks, __, ___, step) =>
      ticks.map((tick) => (wallClock && step >= 60 ? time(tick).slice(0, 5) : time(tick)))
    return {
      width: element.clientWidth,
      height,
      padding: [8, wallClock ? 26 : 14, hideTime ? 8 : 0, 0],
      cursor: { y: false, drag: { x: false }, sync: { key: 'page', setSeries: false } },
      legend: { markers: { width: 0, fill: (_, index) => paint(chart.lines[index - 1]?.color ?? 'grey') } },
      scales: {
        x: { time: wallClock },
        y: { range: (_, __, top) => [0, latest().max || (unit === 'share' ? 1 : top * 1.1 || 1)] },
      },
      axes: [
        {
          ...axis,
          grid: { show: false },
          show: !hideTime,
          size: 22,
          // From a minute on labels have no seconds, and need less room.
          space: (_, __, from, to) => (wallClock && to - from < 150 ? 64 : 42),
          ...(wallClock && { incrs: [1, 2, 5, 10, 15, 30, 60, 120, 300] }),
          values: timeTicks,
        },
        { ...axis, grid, size: 52, space: 26, values: (_, ticks) => ticks.map((tick) => formatTick(tick, unit)) },
      ],
      series: [
        { label: '', value: (_, at) => (at === null ? '' : time(at)) },
        ...chart.lines.map((line) => series(line, unit)),
      ],
      hooks: { init: [followFinger], drawAxes: [(plot) => shade(plot, latest())] },
    }
  }

  const sizes = new ResizeObserver((entries) => {
    for (const { target } of entries) {
      const plot = drawn.get(target)?.plot
      if (plot && plot.width !== target.clientWidth) plot.setSize({ width: target.clientWidth, height: plot.height })
    }
  })

  function forget(element: Element): void {
    drawn.get(element)?.plot.destroy()
    drawn.delete(element)
    sizes.unobserve(element)
  }

  function draw(element: HTMLElement, chart: Chart): void {
    const data = [chart.x, ...chart.lines.map(({ values }) => values)] as uPlot.AlignedData
    const layout = JSON.stringify([chart.unit, chart.height, chart.lines.map(({ label, color }) => [label, color])])
    const known = drawn.get(element)
    if (known?.layout === layout) {
      known.chart = chart
      return known.plot.setData(data)
    }
    for (const other of drawn.keys()) if (other === element || !other.isConnected) forget(other)
    const latest = () => drawn.get(element)?.chart ?? chart
    drawn.set(element, { plot: new Plot(options(element, chart, latest), data, element), chart, layout })
    sizes.observe(element)
  }

  // A canvas does not follow the page's colours by itself.
  matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => {
    for (const [element, entry] of [...drawn]) {
      entry.layout = ''
      draw(element as HTMLElement, entry.chart)
    }
  })
  return Object.assign(draw, { format })
}
