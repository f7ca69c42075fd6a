import { isIPv6 } from 'node:net'

/** An IP address as a number of `bits` bits. */
export interface Ip {
  readonly bits: 32 | 128
  readonly value: bigint
}

const IPV4 = /^(\d{1,3})\.(\d{1,3})\.(\d{1,3})\.(\d{1,3})$/

export function parseIp(text: string): Ip | undefined {
  const octets = IPV4.exec(text)?.slice(1).map(Number)
  if (octets?.every((octet) => octet < 256)) {
    return { bits: 32, value: BigInt(octets.reduce((sum, octet) => sum * 256 + octet)) }
  }
  if (!isIPv6(text)) return undefined
  const [before = '', after = ''] = text.replace(/%.*/, '').split('::').map(toHex)
  return { bits: 128, value: BigInt(`0x${before}${after.padStart(32 - before.length, '0')}`) }
}

function toHex(groups: string): string {
  const digits = (group: string) => parseIp(group)?.value.toString(16).padStart(8, '0') ?? group.padStart(4, '0')
  return groups.split(':').filter(Boolean).map(digits).join('')
}

/** `::ffff:10.0.0.1` is how a dual-stack proxy writes 10.0.0.1. */
export const unmapped = (ip: Ip): Ip =>
  ip.value >> 32n === 0xffffn ? { bits: 32, value: BigInt.asUintN(32, ip.value) } : ip

/** A list of addresses and CIDR ranges. A search costs one look-up for each size of range, however many there are. */
export class IpRanges {
  /** By family, then by the number of bits that a range leaves free, each network's first place in the list. */
  readonly #places = { 32: new Map<bigint, Map<bigint, number>>(), 128: new Map<bigint, Map<bigint, number>>() }

  /** `all` stands for every address of both families. */
  constructor(ranges: readonly string[]) {
    for (const [place, range] of ranges.entries()) {
      for (const written of range === 'all' ? ['0.0.0.0/0', '::/0'] : [range]) {
        const [address = '', fixed] = written.split('/')
        const { bits, value } = parseIp(address) as Ip
        const free = BigInt(bits - Number(fixed ?? bits))
        const networks = this.#places[bits].get(free) ?? new Map<bigint, number>()
        if (!networks.has(value >> free)) networks.set(value >> free, place)
        this.#places[bits].set(free, networks)
      }
    }
  }

  get hasIpv4(): boolean {
    return this.#places[32].size > 0
  }

  /** The place of the first range that holds the address, or `Infinity`. */
  placeOf({ bits, value }: Ip): number {
    let first = Infinity
    for (const [free, networks] of this.#places[bits]) first = Math.min(first, networks.get(value >> free) ?? first)
    return first
  }

  has(address: string): boolean {
    const ip = parseIp(address)
    return !!ip && this.placeOf(unmapped(ip)) < Infinity
  }
}
