/** What `simulate` and `drill` found. `--json` prints it as it is. */
export interface Report {
  readonly title: string
  readonly description?: string
  /** What it comes to, for a reader who goes no further. */
  readonly summary?: readonly Statement[]
  /** The figure that the runs are about. Default `success`. */
  readonly focus?: Focus
  /** Short statements of how it was run, such as `seed 1`. */
  readonly facts?: readonly string[]
  readonly findings?: readonly Finding[]
  /** Shown side by side. */
  readonly runs: readonly Run[]
}

export type Focus = 'success' | 'amplification' | 'recoveryMs'

export interface Statement {
  readonly label: string
  readonly text: string
}

/** `advice` is for a stack that does no harm, and could do better. */
export type Grade = 'pass' | 'advice' | 'fail' | 'not-observed'

export interface Finding {
  readonly check: string
  readonly verdict: Grade
  /** What was seen, in a sentence. */
  readonly observed: string
  readonly fix?: string
}

/** One strategy under the scenario, or one fault played to a real stack. */
export interface Run {
  readonly name: string
  readonly description?: string
  readonly figures: RunFigures
  /** The requests that each service got for each call, where there are several services. */
  readonly loadByService?: Readonly<Record<string, number>>
  readonly timeline?: Timeline
}

/** A figure that no run has gets no column. `null` means that there was nothing to measure. */
export interface RunFigures {
  /** Calls that clients began. */
  readonly calls?: number
  /** The share of them that succeeded, from 0 to 1. */
  readonly success?: number | null
  /** Successful calls a second. */
  readonly goodput?: number
  /** Requests sent to the dependency for each call. */
  readonly amplification?: number | null
  /** Requests a second sent to the dependency in the busiest step. */
  readonly peakLoad?: number
  /** The share of the requests that the dependency finished for which no one was still waiting. */
  readonly wasted?: number | null
  /** Of successful calls. */
  readonly p50Ms?: number | null
  readonly p99Ms?: number | null
  /** From the end of the last fault until 95% of calls succeed for good. `null` if they had not by the end. */
  readonly recoveryMs?: number | null
}

export interface Span {
  readonly label: string
  readonly fromMs: number
  readonly toMs: number
}

/** Point `i` of a series covers the step that begins at `i * stepMs`. `null` leaves a gap. */
export type Series = readonly (number | null)[]

export interface Timeline {
  readonly stepMs: number
  /** Shaded on every chart. */
  readonly faults: readonly Span[]
  /** Calls a second that clients began. */
  readonly offered?: Series
  /** Requests a second sent to the dependency. */
  readonly load?: Series
  /** Successful calls a second. */
  readonly goodput?: Series
  readonly p50Ms?: Series
  readonly p99Ms?: Series
  /** The share of breakers that were open, from 0 to 1. */
  readonly breakerOpen?: Series
}
