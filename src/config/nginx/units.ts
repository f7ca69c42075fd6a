import { DAY_MS } from '../../base/clock.ts'
import { fail } from '../error.ts'
import type { Directive } from './parse.ts'

const TIME: Record<string, number> = {
  ms: 1,
  '': 1000,
  s: 1000,
  m: 60_000,
  h: 3_600_000,
  d: DAY_MS,
  w: 7 * DAY_MS,
  M: 30 * DAY_MS,
  y: 365 * DAY_MS,
}

/** About 24 days, the most that a timer holds. People write longer times to mean "never". */
export const MAX_TIME_MS = 2 ** 31 - 1

/** Reads `30`, `30s`, `500ms` or `1m30s` as milliseconds. */
export function duration(directive: Directive, text = directive.args[0] ?? ''): number {
  if (!/^(?=\d)(\d+(ms|[smhdwMy]) *)*\d*$/.test(text)) {
    fail(directive, `"${text}" is not a time; write a whole number and a unit, such as 30s or 500ms`)
  }
  const parts = [...text.matchAll(/(\d+)([a-zM]*)/g)].map(([, count, unit = '']) => Number(count) * (TIME[unit] ?? 0))
  return parts.reduce((sum, part) => sum + part)
}

/** A duration that a timer is to wait for. */
export const time = (directive: Directive) => Math.min(MAX_TIME_MS, duration(directive))

/** Reads `512`, `8k`, `10m` or `1g` as bytes. */
export function size(directive: Directive, text = directive.args[0] ?? ''): number {
  const [, count, unit = ''] = /^(\d+)([kmg]?)$/.exec(text.toLowerCase()) ?? []
  if (!count) fail(directive, `"${text}" is not a size; write a whole number and k, m or g, such as 10m`)
  return Number(count) * 1024 ** ['', 'k', 'm', 'g'].indexOf(unit)
}

export function count(directive: Directive, text = directive.args[0] ?? ''): number {
  return /^\d{1,9}$/.test(text) ? Number(text) : fail(directive, `"${text}" is not a whole number`)
}
