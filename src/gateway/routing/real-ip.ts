import { isIPv4, isIPv6, SocketAddress } from 'node:net'
import type { RealIp } from '../../config/types.ts'
import { findHeaders } from '../header-list.ts'
import { IpRanges } from './ip.ts'

/** What a client's address is worked out from. */
export interface Arrival {
  readonly peer: string
  readonly message: { readonly rawHeaders: string[] }
}

/** Spaces and commas both divide. As in nginx, one that begins a line spoils its first entry. */
const HOPS = /^.?[^ ,]*|[^ ,]+/g
const WITH_PORT = /^(?:([\d.]+)|\[(.+)\]):(\d+)$/

/** Each of `proxies` vouches for the hop before it, and no one vouches for the rest. */
export function clientBehind(proxies: IpRanges, arrival: Arrival, header: string, recursive: boolean): string {
  const lines = findHeaders(arrival.message.rawHeaders, header)
  // Only this one is a list, which each proxy may add a line to.
  if (header !== 'x-forwarded-for') lines.splice(1)
  let client = arrival.peer
  for (const line of lines.reverse()) {
    for (const hop of line.match(HOPS)?.reverse() ?? []) {
      const earlier = proxies.has(client) && addressIn(hop)
      if (!earlier) return client
      if (!recursive) return earlier
      client = earlier
    }
  }
  return client
}

/** Without its port, and spelt in the one usual way, so that a client has one key under a rate limit. */
function addressIn(hop: string): string | undefined {
  const [, ipv4, ipv6, port = 1] = WITH_PORT.exec(hop) ?? []
  if (+port < 1 || +port > 65_535) return undefined
  // nginx reads 010 as ten.
  const decimal = (ipv4 ?? hop).replace(/\b0+(?=\d)/g, '')
  if (isIPv4(decimal)) return decimal
  const address = ipv6 ?? hop
  return isIPv6(address) && !address.includes('%') ? new SocketAddress({ address, family: 'ipv6' }).address : undefined
}

export function compileRealIp({ from, header, recursive }: RealIp): (arrival: Arrival) => string {
  const proxies = new IpRanges(from)
  return (arrival) => clientBehind(proxies, arrival, header, recursive)
}
