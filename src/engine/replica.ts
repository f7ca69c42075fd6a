import type { Breaker } from '../limits/breaker.ts'

/** One server of a dependency. Extend it to carry a connection. */
export class Replica {
  readonly name: string
  weight: number
  /** Used only when no other replica is fit. */
  backup: boolean
  breaker: Breaker | undefined
  pending = 0
  lastSentAt = -Infinity
  failedAt = -Infinity
  /** When the oldest request since its last answer was sent. */
  silentSince = Infinity
  /** Its standing in the weighted round robin. */
  credit = 0

  constructor(name: string, weight = 1, backup = false) {
    this.name = name
    this.weight = weight
    this.backup = backup
  }
}
