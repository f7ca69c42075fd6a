// What sockets, runtimes and HTTP clients throw when no whole answer arrives.
import { BROKEN, NOT_SENT, TIMED_OUT } from '../scope/failure.ts'
import type { ErrorTable } from './error-like.ts'

/** Node and undici, whose codes most clients pass on. */
const NODE: ErrorTable = [
  [/^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT):/, NOT_SENT],
  [/^ECONNRESET: .*disconnected before secure TLS connection was established$/, NOT_SENT],
  [/^(ETIMEDOUT|ECONNABORTED|UND_ERR_(HEADERS|BODY)_TIMEOUT|TimeoutError):/, TIMED_OUT],
  [/^(ECONNRESET|EPIPE|E(HOST|NET)(UNREACH|DOWN)|UND_ERR_SOCKET):/, BROKEN],
  [/^(UND_ERR_RES_CONTENT_LENGTH_MISMATCH|ERR_STREAM_PREMATURE_CLOSE):/, BROKEN],
  [/^\w+: Response does not match the HTTP\/1.1 protocol \(Invalid EOF state\)/, BROKEN],
]

/** A refused stream was not processed (RFC 9113, section 8.7). After any other reset, it may have been. */
const HTTP2: ErrorTable = [
  [/^ERR_HTTP2_(STREAM_ERROR: .*REFUSED_STREAM$|GOAWAY_SESSION:)/, NOT_SENT],
  [/^(ERR_HTTP2_(STREAM|SESSION)_ERROR:|UND_ERR_INFO: HTTP\/2: stream)/, BROKEN],
]

/** Bun reports a TLS handshake that was cut short as an unknown fault of the certificate. */
const BUN: ErrorTable = [
  [/^(ConnectionRefused|UNKNOWN_CERTIFICATE_VERIFICATION_ERROR):/, NOT_SENT],
  [/^ConnectionClosed:/, BROKEN],
]

/** Deno has no codes. It passes on the text of Rust's HTTP client, which names the stage that failed. */
const DENO: ErrorTable = [
  [/^\w+: error sending request .*\(Connect\): (tcp connect|dns error|tls handshake eof|Connection reset)/, NOT_SENT],
  [/^\w+: stream error received: refused stream/, NOT_SENT],
  [
    /^\w+: (error sending request .*\(SendRequest\)|(stream|connection) error received|(stream|connection) closed )/,
    BROKEN,
  ],
  [/^\w+: (error reading a body from connection|(Connection reset by peer|Broken pipe) \(os error)/, BROKEN],
]

/** Cloudflare's runtime has the same words for a connection that was refused and one that broke. */
const WORKERS: ErrorTable = [[/^\w+: Network connection lost\.$/, BROKEN]]

const CLIENTS: ErrorTable = [
  // axios
  [/^ERR_BAD_RESPONSE: stream has been aborted/, BROKEN],
  // got
  [/^(ERR_HTTP_CONTENT_LENGTH_MISMATCH:|\w+: The HTTP\/2 stream has been early terminated)/, BROKEN],
  // node-fetch 2
  [/^FetchError: (network|Response) timeout /, TIMED_OUT],
  // OpenAI, Anthropic, and the other SDKs from the same generator
  [/^(APIConnectionTimeoutError:|\w+: Request timed out)/, TIMED_OUT],
]

export const NETWORK: ErrorTable = [...NODE, ...HTTP2, ...BUN, ...DENO, ...WORKERS, ...CLIENTS]

/**
 * All that browsers, React Native and mocks say of a failure. Where there is a cause it decides, since the same words
 * also wrap bad certificates and redirect loops.
 */
export const UNEXPLAINED: ErrorTable = [
  [/^TypeError: (fetch failed|Failed to fetch|Load failed|NetworkError|[Nn]etwork (error|request failed))/, BROKEN],
  [/^\w+: Network [Ee]rror$/, BROKEN],
]
