import * as v from 'valibot'

// Building blocks for files that people write. Quoted values and `${VAR}` both arrive as strings, so each takes one.

export const number = v.pipe(
  v.union([v.number(), v.string()], 'must be a number'),
  v.transform((value) => (typeof value === 'string' && value.trim() && !Number.isNaN(+value) ? +value : value)),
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

export const boolean = v.pipe(
  v.union([v.boolean(), v.string()], 'must be true or false'),
  v.transform((value) => (value === 'true' || value === 'false' ? value === 'true' : value)),
  v.boolean((issue) => `must be true or false, not ${issue.received}`),
)

/** Text, which YAML may have read as a number or a boolean. */
export const text = v.pipe(v.union([v.string(), v.number(), v.boolean()], 'must be text'), v.transform(String))

/** A list of at least one item, or that item alone. */
export const oneOrMore = <Item extends v.GenericSchema>(item: Item) =>
  v.pipe(
    v.union([v.pipe(v.array(item), v.minLength(1, 'must not be empty')), item]),
    v.transform((value) => (Array.isArray(value) ? value : [value]) as v.InferOutput<Item>[]),
  )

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
