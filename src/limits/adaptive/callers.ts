/** A request allowed this many times more or less than the usual deadline is of another kind, such as a long poll. */
const OUTLIER = 4
/** The weight of one request in the share of callers who have left. */
const WEIGHT = 1 / 8
const STEP = 1.01

/** A small step toward `value`. Many of them find the median, which no single value can drag. */
export const toward = (known: number, value: number): number =>
  known ? Math.min(known * STEP, Math.max(known / STEP, value)) : value

/** How long the typical caller waits. */
export class Callers {
  /** About the median of the time allowed to requests that were answered within it. */
  deadlineMs = 0
  /** The same, or less if most have been seen to leave sooner. */
  staysMs = 0
  #deserted = 0

  isPatient(allowedMs: number): boolean {
    return allowedMs > OUTLIER * this.deadlineMs
  }

  /**
   * Returns whether the request was typical. Unless all `isCalm`, a guard above may have used part of its time, and a
   * limit here may hide how soon callers leave.
   */
  learn(allowedMs: number, tookMs: number, fate: 'heard' | 'deserted' | 'late', isCalm: boolean): boolean {
    if (allowedMs === Infinity) return false
    if (isCalm && fate !== 'late') this.deadlineMs = toward(this.deadlineMs, allowedMs)
    if (this.isPatient(allowedMs) || OUTLIER * allowedMs < this.deadlineMs) return false
    this.#deserted += WEIGHT * (Number(fate === 'deserted') - this.#deserted)
    if (fate === 'deserted' && this.#deserted > 0.5) this.staysMs = Math.min(this.staysMs, tookMs)
    else if (isCalm) this.staysMs = toward(this.staysMs, this.deadlineMs)
    return true
  }
}
