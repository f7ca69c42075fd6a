import { BlockList, isIP } from 'node:net'

const family = (address: string) => (isIP(address) === 6 ? 'ipv6' : 'ipv4')

/** The proxies in front of the gateway, whose account of a request is believed. */
export class TrustedProxies {
  readonly #ranges: BlockList | undefined
  /** A check costs microseconds, and a connection asks again with every request. */
  readonly #byConnection = new WeakMap<object, boolean>()

  constructor(ranges: readonly string[]) {
    if (ranges.length === 0) return
    this.#ranges = new BlockList()
    for (const range of ranges) {
      const [address = '', bits] = range.split('/')
      if (bits) this.#ranges.addSubnet(address, Number(bits), family(address))
      else this.#ranges.addAddress(address, family(address))
    }
  }

  has(address: string): boolean {
    return !!this.#ranges && isIP(address) !== 0 && this.#ranges.check(address, family(address))
  }

  hasPeer(connection: object, address: string): boolean {
    if (!this.#ranges) return false
    let trusted = this.#byConnection.get(connection)
    if (trusted === undefined) {
      trusted = this.has(address)
      this.#byConnection.set(connection, trusted)
    }
    return trusted
  }
}
