// The gateway's configuration after parsing: shorthands expanded, defaults filled in, file paths absolute.
// It is plain data, so it can be sent to a worker. An optional policy field that is absent takes the engine's default.

export interface GatewayConfig {
  /** At least one. Default: 127.0.0.1:8080. */
  listen: ListenerConfig[]
  /** Metrics, health and the status page. Off unless set. */
  admin?: Address
  /** Processes that serve requests. Default 1; `auto` in a file is one a core. */
  workers: number
  /** Addresses and CIDR ranges whose `X-Forwarded-*` and `Request-Retry` headers are believed. Default: none. */
  trustedProxies: string[]
  limits: Limits
  log: Log
  upstreams: Record<string, UpstreamConfig>
  routes: Route[]
}

/** `host` has no brackets and defaults to 127.0.0.1. An IPv6 address takes IPv6 clients only. Port 0 picks a free one. */
export interface Address {
  host: string
  port: number
}

export interface ListenerConfig extends Address {
  /** What a route's `listeners` calls it. Default: `host:port`. */
  name: string
  /** Empty means plain HTTP. The first certificate that covers the client's SNI name is used, or else the first of all. */
  tls: KeyPair[]
  /** The oldest protocol accepted. Default TLSv1.2. */
  minTls: 'TLSv1.2' | 'TLSv1.3'
  /** Serve HTTP/2 beside HTTP/1.1: without `tls`, to clients that begin with it, as gRPC's do. Default true. */
  http2: boolean
}

/** Paths of PEM files. */
export interface KeyPair {
  cert: string
  key: string
}

/** Each applies to one worker. */
export interface Limits {
  /** A request's line and headers together; 431 past it. Default 16 KiB. */
  headerBytes: number
  /** Time for a client to send its headers; 408 past it. Default 10 000. */
  headersMs: number
  /** How long a client's connection stays open between requests. Default 75 000. */
  keepAliveMs: number
  /** Open client connections; further ones are closed at once. Default 10 000. */
  connections: number
  /** A request body up to this size is kept so that it can be sent again; a larger one only streams. Default 1 MiB. */
  replayBytes: number
  /** All kept bodies together; past it, bodies only stream. Default 64 MiB. */
  totalReplayBytes: number
  /** How long SIGTERM waits for requests in flight. Default 30 000. */
  drainMs: number
}

export interface Log {
  /** Default `info`. */
  level: 'debug' | 'info' | 'warn' | 'error' | 'silent'
  /** One line a request. Default false. */
  access: boolean
  /** How often failures are summed up. Default 10 000. */
  summaryMs: number
}

/** Routes that name the same upstream share its budget, breakers and queue. */
export interface UpstreamConfig {
  /** At least one. */
  servers: ServerConfig[]
  /** `http2` is for gRPC and other HTTP/2 services, with or without TLS. Default `http1`. */
  protocol: 'http1' | 'http2'
  /** Requests in flight at once, divided among the workers and rounded up. */
  concurrency?: number
  /** Without `concurrency`, a limit is found under overload unless this is `false`. */
  adaptive?: boolean
  budget?: false | { ratio?: number; reserve?: number }
  breaker?: false | { failures?: number; holdMs?: number; cooldownMs?: number }
  /** Absent: 2 000 with several replicas, otherwise only the deadline. Running out is a `timeout` that sent nothing. */
  connectTimeoutMs?: number
  /** The longest that an idle connection is kept for reuse; 0 for never. Less if its server closes sooner. Default 4 000. */
  keepAliveMs: number
  /** How often the servers' names are resolved again. Each address is a replica. Default 5 000. */
  dnsRefreshMs: number
  /** A template, such as `$(cookie.session)`. Requests for which it is the same go to one replica. */
  hash?: string
  /** Asks each replica whether it is ready for requests. */
  health?: HealthConfig
  /** For `https:` servers. */
  tls: UpstreamTls
}

/** Has either `path` or `grpc`. */
export interface HealthConfig {
  /** A replica is ready while a GET of this gives 2xx or 3xx. It may have a query. */
  path?: string
  /** A replica is ready while `grpc.health.v1` says `SERVING` of this service or, for `true`, of the whole server. */
  grpc?: true | string
  /** The time between checks, give or take a quarter. Default 1 000. */
  intervalMs: number
}

export interface ServerConfig {
  /** An origin with no path or final slash (`http://orders:8080`, `https://api.example`), or `unix:/path/to/socket`. */
  url: string
  /** Its share of traffic, a whole number. Default 1. */
  weight: number
  /** Used only when every other server has failed this request or has its breaker open. Default false. */
  backup: boolean
}

/** `cert` and `key`, both or neither, are our client certificate. */
export interface UpstreamTls extends Partial<KeyPair> {
  /** Default true. */
  verify: boolean
  /** Path of a PEM file that replaces the system's authorities. */
  ca?: string
  /** The name sent as SNI and verified. Absent: the host in the server's URL, never the request's `Host`. */
  servername?: string
}

/**
 * Routes match the *normalised path*: every `%XX` decoded once (`%2F` too), runs of `/` merged, then `.` and `..`
 * resolved (`/a/b/..` is `/a/`). A bad escape, `%00`, `%0A`, `%0D`, a bare `#` or `..` above the root gets 400.
 * To *encode* it again, `%XX` (upper case) replaces bytes up to 0x20 and from 0x7F, and each of `"#%<>?\^{|}` and the
 * backtick. Bytes that are not UTF-8 survive the round trip.
 *
 * Among the routes of the request's listener, hosts are tried in this order: the exact name, `*.suffix` (longest first),
 * `prefix.*` (longest first), `*`. The first that has a matching route wins. Within a host the order is: `exact`; the
 * longest `path`, if it has `beforeRegex`; the first `regex` in the file; the longest `path`. A route whose `when` fails
 * is passed over, and those with only a `when` come before all of these. No match gets 404.
 */
export interface Route extends RouteMatch, RouteAdmission, RoutePolicy, RouteHeaders {
  /** For logs and metrics. Default: its first host (unless `*`) and its `path`, `exact` or `regex`. May repeat. */
  name: string
  /** A key of `upstreams`. A route has one of this, `respond` and `acmeDirectory`. */
  upstream?: string
  /** The gateway answers by itself. `close` drops the connection with no answer. */
  respond?: FixedResponse | 'close'
  /** Where an ACME client such as Certbot writes its tokens. `/.well-known/acme-challenge/TOKEN` is served from it. */
  acmeDirectory?: string
  /**
   * A string replaces the part that `path` or `exact` matched, by plain concatenation. Of a list, the first rule that
   * matches applies; if none does, the path is not rewritten. A result with a `.` or `..` segment gets 400, as does
   * `..` beside a backslash or before a semicolon, which some servers take for one.
   */
  rewrite?: string | RewriteRule[]
  /**
   * How the path is spelt for the upstream. The query always passes byte for byte (a lone `?` may go).
   * - `clean` (default): the client's own spelling, so `%2F` survives, also after a replaced prefix. But if normalising
   *   did more than decode, as `normalised`. `..` beside a backslash or before a semicolon gets 400.
   * - `normalised`: the normalised path, encoded.
   * - `raw`: exactly what the client sent. Never together with a string `rewrite`.
   */
  sendPath: 'clean' | 'normalised' | 'raw'
  /** A larger request body gets 413: at once if `Content-Length` shows it, and on `respond` routes too. Absent: any. */
  maxBodyBytes?: number
  /**
   * Receive each request's body in full before asking an upstream, and send it with a `Content-Length`. One that does
   * not fit `limits.replayBytes` waits in a temporary file. Default false.
   */
  bufferRequests: boolean
  /** The longest silence while a request body, a response body or a WebSocket is open. Default 60 000. */
  idleMs: number
  /** Pass WebSocket upgrades on. If false, such a request is proxied as a plain one, without `Upgrade`. Default true. */
  websocket: boolean
  /** If false, an HTTP/1.1 response of unstated length is ended by closing the connection. Default true. */
  chunked: boolean
}

/** One of `path`, `exact` and `regex` is set, or none beside `when`. */
export interface RouteMatch {
  /** Names of listeners. Absent: all. */
  listeners?: string[]
  /** Lower case, compared with the `hostname` variable. A wildcard stands for one label or more. Default `['*']`: any. */
  host: string[]
  /** A plain prefix: `/api` matches `/apiary` too. */
  path?: string
  exact?: string
  /** JavaScript syntax, not anchored. */
  regex?: string
  /** For `regex`. Default false. */
  ignoreCase: boolean
  /** For `path`. Default false. */
  beforeRegex: boolean
  /** By the name of a template variable, such as `method` or `header.x-canary`, what must hold of it. */
  when?: Record<string, Condition>
}

/** Has either `is` or `regex`. A header that is absent is empty, and `path` is not encoded. */
export interface Condition {
  /** The value is exactly one of these. */
  is?: string[]
  /** JavaScript syntax, not anchored. */
  regex?: string
  /** For `regex`. Default false. */
  ignoreCase: boolean
  /** Holds when the test fails. Default false. */
  not: boolean
}

/** Who the client is, and whether it is served. Each step applies in the order listed here. */
export interface RouteAdmission {
  /** Takes the client's address from a header that a proxy has set, in place of `trustedProxies`' account of it. */
  realIp?: RealIp
  /** A request must be within all of them. Counts are shared by all workers. */
  rateLimit?: RouteRateLimit[]
  /** The first rule that holds the client's address decides, and `deny` is 403. With none, the client is allowed. */
  access?: AccessRule[]
}

export interface RealIp {
  /** Addresses and CIDR ranges of the proxies that are believed. */
  from: string[]
  /** Its last address is the client's. Default `x-forwarded-for`. */
  header: string
  /** Pass over the addresses in it that are proxies too. Default true. */
  recursive: boolean
}

export interface RouteRateLimit {
  /** The steady rate for one key. May be a fraction. */
  perSecond: number
  /** Requests that a key may be ahead of the rate; further ones are refused. Default: one second's worth. */
  burst?: number
  /** Past this many of the burst, requests are held back to the rate. Absent: none is. */
  delayAfter?: number
  /** A template. A request whose key comes out empty is not limited. Default `$(clientIp)`. */
  key: string
  /** Limits with the same group, rate and key share their counts. Default: the route's name. */
  group?: string
  /** The most recent keys that are sure to be remembered. Up to twice as many are kept. Default 100 000. */
  maxKeys: number
  /** Of a refusal, which has `Retry-After`. Default 429. */
  status: number
}

/** Has one of the two: an address, a CIDR range or `all`. */
export interface AccessRule {
  allow?: string
  deny?: string
}

export interface RoutePolicy {
  /** From when the request has been received until the answer begins. Default 15 000. May be `Infinity`. */
  deadlineMs: number
  attempts?: number
  attemptTimeoutMs?: number
  backoff?: { baseMs?: number; capMs?: number }
  layer?: 'nearest' | 'here' | 'every'
  /**
   * The failures that are retried or failed over, if the request is safe to repeat. Absent: the engine's own list.
   * `error` is a connection that was refused or broke, or an answer that is not HTTP; `timeout` is `attemptTimeoutMs` or
   * `connectTimeoutMs`. A status that is not listed is an ordinary answer. An `error` or `timeout` that is not listed
   * gets 502 or 504 at once.
   */
  retryOn?: ('error' | 'timeout' | number)[]
  /** A failure that comes later than this after the first attempt began is not retried. Absent: no such limit. */
  retryWindowMs?: number
  /** Every request on this route is safe to repeat, whatever its method. Default false. */
  idempotent: boolean
  /** `upstream`: the service honours `Idempotency-Key`, so keyed requests may be resent. Absent: a key changes nothing. */
  idempotency?: 'upstream' | StoredIdempotency
}

/** The gateway keeps the keys itself. */
export interface StoredIdempotency {
  /** `sqlite:/absolute/path`, or a `postgres:`, `postgresql:`, `redis:` or `rediss:` URL. It may hold a password. */
  store: string
  /** Lower-case names of the headers that authenticate a request. At least one. */
  caller: string[]
  /** Refuse an unsafe request that has no key. Default false. */
  required: boolean
  /** Accept a Redis that can forget keys. Default false. */
  allowLoss: boolean
  /** How long a key is remembered. This and the rest are the options of `idempotency()`, with its defaults. */
  ttlMs?: number
  leaseMs?: number
  storeTimeoutMs?: number
  maxRunMs?: number
  maxRequestBytes?: number
  maxResponseBytes?: number
}

/** Each step applies in the order listed here. Names are lower case. Values are templates, as template.ts reads them. */
export interface RouteHeaders {
  /** A regular expression. A client's header whose lower-case name matches is not sent on. */
  dropHeaders?: string
  /**
   * Default true: set `X-Forwarded-For`, `-Proto` and `-Host`, keeping the client's own only from `trustedProxies`.
   * If false, add none, and pass the client's own (and `Forwarded`) on like any other header.
   */
  forwarded: boolean
  /**
   * Each replaces the client's header; a value that comes out empty removes it. `Host` is the client's unless set here,
   * and an empty `host` sends the one in the chosen server's URL. Never names a hop-by-hop header or `content-length`.
   */
  requestHeaders: Record<string, string>
  /** In an upstream's `Location`, the first `from` that begins the value is replaced by its `to`, a template. */
  rewriteLocation: { from: string; to: string }[]
  /** As `requestHeaders`, on every response of the route, the gateway's own included. */
  responseHeaders: Record<string, string>
  /** Added to a `Content-Type` that is just one of `types`, but not on a 301 or 302. */
  charset?: { name: string; types: string[] }
  /**
   * Replaces `Expires` and `Cache-Control`, on the statuses that `addHeaders` lists. A negative time or `epoch` gives
   * `no-cache`, and `max` ten years.
   */
  expiresMs?: number | 'epoch' | 'max'
  /**
   * Added beside any header of the same name, unless the value comes out empty. Without `always`, only to statuses
   * 200, 201, 204, 206, 301, 302, 303, 304, 307 and 308. The gateway's own responses are included.
   */
  addHeaders: { name: string; value: string; always: boolean }[]
}

export interface FixedResponse {
  status: number
  /** A template. Absent: problem+json from 400 up, otherwise no body and no `Content-Type`. */
  body?: string
  /** The `Content-Type` of `body`. Default `text/plain; charset=utf-8`. */
  type: string
  /** A template for the `Location` header. */
  location?: string
}

export interface RewriteRule {
  /** Tried on the normalised path. Its groups are the `$(1)` to `$(9)` of this rule. */
  regex: string
  /** A template for the whole new path; `/` is put first if it lacks one. Not encoded again; `sendPath` does not apply. */
  to: string
  /** A template put before the client's query, joined by `&`. Here groups also have `&`, `+` and `;` encoded. */
  query?: string
  /** Leave the client's query out. Default false. */
  dropQuery: boolean
}
