import { parseUrl } from '../http/url.ts'
import { discardResponse } from './discard.ts'

const REDIRECTS = [301, 302, 303, 307, 308]
const MAX_REDIRECTS = 20
const BODY_HEADERS = ['content-encoding', 'content-language', 'content-length', 'content-location', 'content-type']
const ORIGIN_HEADERS = ['authorization', 'cookie', 'host', 'proxy-authorization']

export interface Hop {
  readonly url: URL
  readonly method: string
  readonly headers: Headers
}

const networkError = (cause: string) => new TypeError('fetch failed', { cause: new Error(cause) })

/**
 * Follows a write's redirects by fetch's rules. fetch would do it unseen, and a refused connection on the second hop
 * would then look as if nothing had been sent. A hop whose method is GET has no body.
 */
export async function followRedirects(
  first: Response,
  from: Hop,
  send: (hop: Hop) => Promise<Response>,
): Promise<Response> {
  let response = first
  let hop = from
  for (let count = 0; ; count++) {
    const { status } = response
    const location = REDIRECTS.includes(status) ? response.headers.get('location') : null
    if (location === null) return count > 0 ? Object.defineProperty(response, 'redirected', { value: true }) : response
    discardResponse(response)
    if (count === MAX_REDIRECTS) throw networkError('redirect count exceeded')
    // Header values arrive as bytes, so text beyond ASCII is escaped as it stands.
    const target = location.replace(/[\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase()}`)
    const url = parseUrl(target, hop.url)
    if (url?.protocol !== 'http:' && url?.protocol !== 'https:')
      throw networkError('redirect to a URL that is not HTTP')
    const becomesGet = status === 303 || (status <= 302 && hop.method.toUpperCase() === 'POST')
    const headers = new Headers(hop.headers)
    if (becomesGet) for (const name of BODY_HEADERS) headers.delete(name)
    if (url.origin !== hop.url.origin) for (const name of ORIGIN_HEADERS) headers.delete(name)
    hop = { url, method: becomesGet ? 'GET' : hop.method, headers }
    response = await send(hop)
  }
}
