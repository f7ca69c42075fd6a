import { InvalidArgumentError } from 'commander'

/** Reads an option's number. */
export const between =
  (least: number, most: number, isWhole = true) =>
  (text: string) => {
    const value = Number(text.trim() || Number.NaN)
    if (value >= least && value <= most && (!isWhole || Number.isInteger(value))) return value
    throw new InvalidArgumentError(`It must be a ${isWhole ? 'whole ' : ''}number from ${least} to ${most}.`)
  }
