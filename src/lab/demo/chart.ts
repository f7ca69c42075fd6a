import type { Series } from '../report/types.ts'

const EIGHTHS = ' ▁▂▃▄▅▆▇█'

/** Lines of text, the top one first, with one bar for each value. A bar of `top` fills all `height` lines. */
export function bars(values: Series, top: number, height: number): string[] {
  const eighths = values.map((value) => (value ? Math.max(1, Math.round((value / top) * height * 8)) : 0))
  return Array.from({ length: height }, (_, line) =>
    eighths.map((filled) => EIGHTHS[Math.max(0, Math.min(8, filled - (height - 1 - line) * 8))]).join(''),
  )
}

/** A time axis of `steps` characters, drawn heavy from step `from` to step `to`. */
export const axis = (steps: number, from: number, to: number): string =>
  Array.from({ length: steps }, (_, step) => (step >= Math.floor(from) && step < to ? '━' : '┄')).join('')
