/** Follows the median of a series, by moving at most `step` times toward each value. 0 is unknown. */
export const toward = (known: number, value: number, step: number) =>
  known ? Math.min(known * step, Math.max(known / step, value)) : value
