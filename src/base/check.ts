/** What an option must be, in words and as a test. */
export type Rule = readonly [expected: string, accepts: (value: unknown) => boolean]

const numberRule = (expected: string, accepts: (value: number) => boolean): Rule => [
  expected,
  (value) => typeof value === 'number' && accepts(value),
]

export const isObject = (value: unknown): value is Record<string, unknown> => typeof value === 'object' && !!value

export const POSITIVE = numberRule('a number above 0', (n) => n > 0)
export const FINITE = numberRule('a finite number, 0 or more', (n) => n >= 0 && n < Infinity)
export const FRACTION = numberRule('a number from 0 to 1', (n) => n >= 0 && n <= 1)
export const COUNT = numberRule('a whole number, 1 or more', (n) => n >= 1 && Math.floor(n) === n)
export const BOOLEAN: Rule = ['true or false', (value) => typeof value === 'boolean']
export const FUNCTION: Rule = ['a function', (value) => typeof value === 'function']
export const TEXT: Rule = ['a non-empty string', (value) => typeof value === 'string' && value !== '']
export const CLOCK: Rule = ['a clock', (value) => isObject(value) && 'now' in value && 'setTimer' in value]

/** Throws a `TypeError` that names the first unknown or absurd option. `undefined` counts as left out. */
export function checkOptions(options: unknown, rules: Record<string, Rule>, prefix = ''): void {
  if (!isObject(options)) throw new TypeError(`Options must be an object, not ${show(options)}`)
  for (const name in options) {
    const value = options[name]
    const rule = Object.hasOwn(rules, name) && rules[name]
    if (!rule) throw new TypeError(`Unknown option \`${prefix}${name}\`. Known: ${Object.keys(rules).join(', ')}`)
    if (value !== undefined && !rule[1](value)) {
      throw new TypeError(`Option \`${prefix}${name}\` must be ${rule[0]}, not ${show(value)}`)
    }
  }
}

/** A promise in its place has already begun, outside whatever it was meant to run in. */
export function checkWork(work: unknown): void {
  if (typeof work !== 'function') throw new TypeError('Pass a function that starts the work, not its result')
}

function show(value: unknown): string {
  if (typeof value === 'function') return 'a function'
  return typeof value === 'string' ? `'${value}'` : isObject(value) ? 'an object' : `${value}`
}
