import { IpRanges } from '../routing/ip.ts'
import { type Arrival, clientBehind } from '../routing/real-ip.ts'

/** The proxies in front of the gateway, whose account of a request is believed. */
export class TrustedProxies {
  readonly #ranges: IpRanges
  /** A connection asks again with every request. Absent if there are no proxies. */
  readonly #byConnection: WeakMap<object, boolean> | undefined

  constructor(ranges: readonly string[]) {
    this.#ranges = new IpRanges(ranges)
    if (ranges.length > 0) this.#byConnection = new WeakMap()
  }

  clientOf(arrival: Arrival): string {
    return clientBehind(this.#ranges, arrival, 'x-forwarded-for', true)
  }

  hasPeer(connection: object, address: string): boolean {
    if (!this.#byConnection) return false
    let trusted = this.#byConnection.get(connection)
    if (trusted === undefined) {
      trusted = this.#ranges.has(address)
      this.#byConnection.set(connection, trusted)
    }
    return trusted
  }
}
