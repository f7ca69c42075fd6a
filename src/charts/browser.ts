import type uPlot from 'uplot'
import type { Chart, Draw, Line } from './types.ts'

/** Runs in the browser, where it arrives as source text. So it may use nothing from outside its own body. */
export function createDraw(Plot: typeof uPlot): Draw {
  const drawn = new Map<Element, { plot: uPlot; chart: Chart; layout: string }>()
  const font = '11px system-ui, sans-serif'
  const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 })
  const paint = (name: string) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim()

  function format(value: number, unit: Chart['unit']): string {
    if (unit === 'share') return `${Math.round(value * 100)}%`
    if (unit === 'ms') return value < 1000 ? `${compact.format(value)} ms` : `${compact.format(value / 1000)} s`
    return compact.format(value) + (unit === 'rate' ? '/s' : '')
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
    const time = (tick: number) => (wallClock ? new Date(tick * 1000).toTimeString().slice(0, 8) : `${tick} s`)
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
          space: wallClock ? 90 : 50,
          values: (_, ticks) => ticks.map(time),
        },
        { ...axis, grid, size: 52, space: 26, values: (_, ticks) => ticks.map((tick) => format(tick, unit)) },
      ],
      series: [{}, ...chart.lines.map((line) => series(line, unit))],
      hooks: { drawAxes: [(plot) => shade(plot, latest())] },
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

  const draw: Draw = (element, chart) => {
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
  return draw
}
