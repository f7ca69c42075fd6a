import { isIP } from 'node:net'
import type { Address } from './types.ts'

/** Reads `8080`, `:8080`, `host:8080` or `[::1]:8080`. */
export function parseAddress(address: string | number): Address {
  const [, ipv6, name, port] = /^(?:(?:\[([^\]]+)\]|([\w.-]*)):)?(\d{1,5})$/.exec(String(address).trim()) ?? []
  if (!port || +port > 65_535 || (ipv6 && isIP(ipv6) !== 6)) {
    throw new Error(`"${address}" is not an address; write 8080, 0.0.0.0:8080 or "[::]:8080", with a port up to 65535`)
  }
  return { host: ipv6 ?? (name || '127.0.0.1'), port: +port }
}

export const formatAddress = ({ host, port }: Address) => `${host.includes(':') ? `[${host}]` : host}:${port}`

/** Reads a server's URL, which may leave out `http://`. Errors do not repeat it, since it may hold a password. */
export function parseServerUrl(server: string): string {
  if (server.startsWith('unix:/')) return server
  const absolute = server.includes('://') ? server : `http://${server}`
  const url = URL.canParse(absolute) ? new URL(absolute) : undefined
  if (url?.protocol !== 'http:' && url?.protocol !== 'https:') {
    throw new Error('must be http://host:port, https://host:port or unix:/path')
  }
  if (url.username || url.password) throw new Error("must not hold credentials; set the route's requestHeaders")
  if (url.href !== `${url.origin}/`) throw new Error("must have no path or query; set the route's rewrite")
  return url.origin
}

export function checkRange(range: string): void {
  const [, address = '', bits = '0'] = /^([^/]+)(?:\/(\d+))?$/.exec(range) ?? []
  const family = isIP(address)
  if (!family || +bits > (family === 4 ? 32 : 128)) {
    throw new Error(`"${range}" is not an IP address or a range such as 10.0.0.0/8`)
  }
}
