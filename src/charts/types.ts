export type Color = 'blue' | 'green' | 'orange' | 'red' | 'purple' | 'grey'

export interface Line {
  readonly label: string
  /** One for each `x`. `null` leaves a gap. */
  readonly values: readonly (number | null)[]
  readonly color: Color
  readonly style?: 'line' | 'dashed' | 'area'
}

/** Plain data, so it can travel to the browser as JSON. */
export interface Chart {
  /** Seconds, in rising order: since the start, or since 1970 if `wallClock` is set. */
  readonly x: readonly number[]
  readonly wallClock?: boolean
  readonly lines: readonly Line[]
  /** `share` runs from 0 to 1, and is shown as a percentage. */
  readonly unit: 'count' | 'rate' | 'ms' | 'share'
  /** The top of the y axis, for charts that are read against each other. By default it fits the data. */
  readonly max?: number
  /** Ranges of `x` to shade. */
  readonly shaded?: readonly (readonly [from: number, to: number])[]
  /** In pixels. Default 160. */
  readonly height?: number
  /** Leaves out the x axis, for a chart stacked on another that has one. */
  readonly hideTime?: boolean
}

export interface Draw {
  /** Draws a chart as wide as `element`, or updates the one that is there. */
  (element: HTMLElement, chart: Chart): void
  /** A value as a chart's readout shows it. */
  format(value: number, unit: Chart['unit']): string
}
