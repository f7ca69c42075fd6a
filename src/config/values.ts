import * as v from 'valibot'
import type { Rule } from '../base/check.ts'

// Building blocks for files that people write. Quoted values and `${VAR}` both arrive as strings, so each takes one.

const NUMERAL = /^ *-?(\d+(_\d{3})*(\.\d+)?|Infinity) *$/

const number = v.pipe(
  v.union([v.number(), v.string()], 'must be a number'),
  v.transform((value) => (typeof value === 'string' && NUMERAL.test(value) ? +value.replaceAll('_', '') : value)),
  v.number((issue) => `must be a plain number with no unit, not ${issue.received}`),
)

export const wholeNumber = (min: number, max = Number.MAX_SAFE_INTEGER) =>
  v.pipe(
    number,
    v.check(
      (value) => Number.isInteger(value) && value >= min && value <= max,
      (issue) =>
        `must be a whole number ${max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`}, not ${issue.received}`,
    ),
  )

/** A number that one of the engine's rules accepts. */
export const numberBy = ([expected, accepts]: Rule) =>
  v.pipe(
    number,
    v.check(
      (value: number) => accepts(value),
      (issue) => `must be ${expected}, not ${issue.received}`,
    ),
  )

/** An object of optional numbers, each under its rule. */
export const numbersBy = <Key extends string>(rules: Record<Key, Rule>) =>
  v.strictObject(
    Object.fromEntries(Object.entries<Rule>(rules).map(([key, rule]) => [key, v.optional(numberBy(rule))])) as Record<
      Key,
      v.OptionalSchema<ReturnType<typeof numberBy>, undefined>
    >,
  )

export const boolean = v.pipe(
  v.union([v.boolean(), v.string()], 'must be true or false'),
  v.transform((value) => (value === 'true' || value === 'false' ? value === 'true' : value)),
  v.boolean((issue) => `must be true or false, not ${issue.received}`),
)

/** Not a number, because YAML has by now turned `1.10` into 1.1. */
export const text = v.string("must be text; put quotes around it, or write '' for none")

/** A map whose keys the writer chooses. Valibot would take a list for one. */
export const mapOf = <Value extends v.GenericSchema>(key: v.GenericSchema<string, string>, value: Value) =>
  v.lazy((input) =>
    Array.isArray(input) ? v.never('must be a map of keys and values, not a list') : v.record(key, value),
  )

/** A list of at least one item, or that item alone. */
export const oneOrMore = <Item extends v.GenericSchema>(item: Item) =>
  v.pipe(
    v.union([v.pipe(v.array(item), v.minLength(1, 'must not be empty')), item]),
    v.transform((value) => (Array.isArray(value) ? value : [value]) as v.InferOutput<Item>[]),
  )

/** An object, or a lone value that stands for the object with only `key`. */
export const orShort = <Full extends v.GenericSchema>(key: string, full: Full) =>
  v.union([
    v.pipe(
      v.union([v.string(), v.number()]),
      v.transform((value): unknown => ({ [key]: value })),
      full,
    ),
    full,
  ]) as v.GenericSchema<string | number | v.InferInput<Full>, v.InferOutput<Full>>

/** A step that converts with `convert`, and reports whatever that throws. */
export const converted = <Input, Output>(convert: (input: Input) => Output) =>
  v.rawTransform<Input, Output>(({ dataset, addIssue, NEVER }) => {
    try {
      return convert(dataset.value)
    } catch (error) {
      addIssue({ message: (error as Error).message })
      return NEVER
    }
  })

/** A step that keeps the value unless `check` throws. */
export const checked = <Input>(check: (input: Input) => unknown) =>
  converted<Input, Input>((input) => {
    check(input)
    return input
  })
