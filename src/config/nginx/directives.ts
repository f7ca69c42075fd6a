export type Context = 'main' | 'events' | 'http' | 'server' | 'location' | 'upstream' | 'if'

export interface DirectiveRule {
  contexts: Context[]
  minArgs: number
  maxArgs: number
  repeats: boolean
  /** `opaque` is a block whose lines are data, not directives. */
  block?: Context | 'opaque'
  /** Set if the directive is accepted but not carried over: true if it only tunes nginx, or else what changes. */
  dropped?: true | string
}

const ANY: Context[] = ['http', 'server', 'location']
const SITE: Context[] = ['http', 'server']

const rules = new Map<string, DirectiveRule[]>()

/**
 * Each entry is `name`, `name:ARGS` or `name:MIN-MAX` (one argument if not given), and a final `*` if it may repeat.
 * Even ignored directives have their arguments counted, or a lost ";" would let one swallow the line after it.
 */
function define(contexts: Context[], entries: string, extra: Pick<DirectiveRule, 'block' | 'dropped'> = {}): void {
  for (const [, name = '', min = 1, max = min, star] of entries.matchAll(/(\w+)(?::(\d+)(?:-(\d+))?)?(\*)?/g)) {
    const rule = { contexts, minArgs: +min, maxArgs: +max, repeats: Boolean(star), ...extra }
    rules.set(name, [...(rules.get(name) ?? []), rule])
  }
}

define(['main'], 'http:0', { block: 'http' })
define(['main'], 'events:0', { block: 'events' })
define(['main'], 'worker_processes')
define(['events'], 'worker_connections')
define(['http'], 'server:0*', { block: 'server' })
define(['http'], 'upstream*', { block: 'upstream' })
define(['http'], 'map:2*', { block: 'opaque' })
define(['upstream'], 'server:1-9* ip_hash:0 hash:1-2')
define(['server'], 'location:1-2*', { block: 'location' })
define(['server'], 'listen:1-12* server_name:1-1000*')
define(['server', 'location'], 'if:1-5*', { block: 'if' })
define(['server', 'location', 'if'], 'return:1-2')
define(['server', 'location'], 'set:2* try_files:2-9')
define(['location'], 'alias internal:0 proxy_pass rewrite:2-3*')
define([...ANY, 'if'], 'add_header:2-3*')
define(['http'], 'limit_req_zone:3*')
define(SITE, 'real_ip_header real_ip_recursive set_real_ip_from*')
define(ANY, 'allow* deny* limit_req:1-3* limit_req_status')
define(ANY, 'charset charset_types:1-99* chunked_transfer_encoding error_page:2-30* expires:1-2')
define(ANY, 'types:0*', { block: 'opaque' })
define(SITE, 'ssl_certificate* ssl_certificate_key* ssl_protocols:1-6 http2')
define(SITE, 'underscores_in_headers ignore_invalid_headers large_client_header_buffers:2')
define(SITE, 'client_header_timeout keepalive_timeout:1-2')
define(
  ANY,
  `absolute_redirect access_log:1-6* client_max_body_size default_type port_in_redirect root
  proxy_connect_timeout proxy_hide_header* proxy_next_upstream:1-12 proxy_next_upstream_timeout proxy_next_upstream_tries
  proxy_pass_header* proxy_read_timeout proxy_redirect:1-2* proxy_set_header:2* proxy_ssl_certificate
  proxy_ssl_certificate_key proxy_ssl_name proxy_ssl_server_name proxy_ssl_trusted_certificate proxy_ssl_verify`,
)

define(['upstream'], 'keepalive:1-2 keepalive_timeout')
define(ANY, 'proxy_http_version proxy_request_buffering')

const tuning = { dropped: true } as const
define(
  ['main'],
  `daemon env* load_module* lock_file master_process pcre_jit pid thread_pool:2-3* timer_resolution
  worker_cpu_affinity:1-256 worker_priority worker_rlimit_core worker_rlimit_nofile worker_shutdown_timeout`,
  tuning,
)
define(['events'], 'accept_mutex accept_mutex_delay multi_accept use', tuning)
define(['main', ...ANY], 'error_log:1-2*', tuning)
define(['location'], 'keepalive_timeout:1-2', tuning)
define(['upstream'], 'keepalive_requests keepalive_time zone:1-2', tuning)
define(
  ['http'],
  `log_format:2-99* map_hash_bucket_size map_hash_max_size proxy_cache_path:2-20* server_names_hash_bucket_size server_names_hash_max_size
  variables_hash_bucket_size variables_hash_max_size`,
  tuning,
)
define(
  SITE,
  `client_header_buffer_size http2_max_concurrent_streams ssl_buffer_size ssl_dhparam ssl_ecdh_curve
  ssl_prefer_server_ciphers ssl_session_cache:1-2 ssl_session_tickets ssl_session_timeout ssl_stapling
  ssl_stapling_verify ssl_trusted_certificate`,
  tuning,
)
define(
  ANY,
  `aio client_body_buffer_size client_body_temp_path:1-4 directio fastcgi_temp_path:1-4 gzip_buffers:2 gzip_comp_level
  gzip_disable:1-9* gzip_http_version gzip_min_length gzip_proxied:1-9 gzip_types:1-99 gzip_vary index:1-9*
  keepalive_requests keepalive_time lingering_close lingering_time lingering_timeout limit_req_log_level log_not_found
  open_file_cache:1-2 open_file_cache_errors open_file_cache_min_uses open_file_cache_valid output_buffers:2
  proxy_buffer_size proxy_buffering proxy_buffers:2 proxy_busy_buffers_size proxy_cache_bypass:1-9*
  proxy_headers_hash_bucket_size proxy_headers_hash_max_size proxy_max_temp_file_size
  proxy_socket_keepalive proxy_ssl_session_reuse proxy_temp_file_write_size proxy_temp_path:1-4
  reset_timedout_connection scgi_temp_path:1-4 sendfile sendfile_max_chunk server_tokens tcp_nodelay tcp_nopush
  types_hash_bucket_size types_hash_max_size uwsgi_temp_path:1-4`,
  tuning,
)

define(['main'], 'user:1-2', { dropped: 'the gateway keeps running as the user who starts it' })
define(['upstream'], 'least_conn:0 random:0-2', { dropped: "the gateway's own balancing avoids busy servers" })
define(SITE, 'ssl_ciphers', { dropped: "Node.js's cipher list applies; change it with NODE_OPTIONS=--tls-cipher-list" })
define(ANY, 'gzip', { dropped: 'the gateway does not compress responses' })
define(ANY, 'resolver:1-9 resolver_timeout', { dropped: "names are looked up with the system's resolver" })
define(ANY, 'proxy_ssl_ciphers proxy_ssl_protocols:1-6 proxy_ssl_verify_depth', {
  dropped: "Node.js's TLS defaults apply: TLS 1.2 or later",
})
define(ANY, 'client_body_timeout proxy_send_timeout send_timeout', {
  dropped: 'one idle limit, taken from the read timeout, covers both directions',
})

// These are to grpc_pass what their namesakes are to proxy_pass.
const GRPC_TOO =
  /^proxy_(pass|buffer_size|socket_keepalive|(connect|read|send)_timeout|(hide|pass|set)_header|next_upstream.*|ssl_.*)$/
for (const [name, rule] of [...rules]) if (GRPC_TOO.test(name)) rules.set(name.replace('proxy', 'grpc'), rule)

export const RULES: ReadonlyMap<string, DirectiveRule[]> = rules

/** Directives that are not supported, but may be given the value that switches them off. */
export const INERT_VALUES: ReadonlyMap<string, string> = new Map([
  ...`auth_basic auth_request autoindex grpc_intercept_errors gzip limit_req_dry_run proxy_cache proxy_intercept_errors
    server_name_in_redirect ssl_early_data ssl_verify_client`
    .split(/\s+/)
    .map((name) => [name, 'off'] as const),
  ['merge_slashes', 'on'],
  ['satisfy', 'all'],
])

const REASONS: [RegExp, string][] = [
  [
    /^(satisfy|internal|limit_except|valid_referers|auth_.*|secure_link.*|ssl_(verify_.*|client_certificate|crl))$/,
    'it controls access, and running without it would let everyone in',
  ],
  [/^limit_(conn|rate)/, "the gateway limits a client's requests a second, but not its connections or bytes"],
  [/^sticky$/, 'the gateway sets no cookie; to keep a client on one server, use "hash" or "ip_hash"'],
  [/^(proxy_cache|proxy_store|proxy_no_cache)/, 'the gateway has no cache'],
  [/^(fastcgi|uwsgi|scgi|memcached)_|^(stream|mail)$/, 'the gateway proxies only HTTP'],
  [/^(autoindex|mp4|flv)(_|$)/, 'the gateway serves no files'],
  [/^(gunzip|gzip_static|brotli)/, 'the gateway passes bodies on as they are'],
  [/^break$/, 'the gateway runs no scripts; use server_name, location and return'],
]

export const reasonAgainst = (name: string) => REASONS.find(([pattern]) => pattern.test(name))?.[1]
