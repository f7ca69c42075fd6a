import type { Breaker } from '../limits/breaker.ts'

/** Tells a batch job's bad item from an outage: it fails while work that was sent after it succeeds. */
export class BatchItem {
  /** Its failures say nothing of the dependency, or a job's last few bad items would look like an outage. */
  isBad = false
  #firstFailed = 0

  noteFailure(ticket: number, breaker: Breaker): void {
    // A failure from before the breaker last opened or closed was the outage's.
    if (this.#firstFailed <= breaker.changedAtTicket) this.#firstFailed = ticket
    this.isBad ||= breaker.hasSucceededAfter(this.#firstFailed)
  }
}
