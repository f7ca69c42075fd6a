import { symlinkSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { writeCertificate } from '../../../test/support/certificate.ts'
import { writeFiles } from '../../../test/support/files.ts'
import { inspectConfig, loadConfig } from '../load.ts'

const EXCERPT = `upstream resilient { server flaky:8080; server orders-v1:8080; }
location /resilient/ { proxy_next_upstream error timeout http_503; proxy_pass http://resilient/; }
`

const inspect = (text, others = {}) => inspectConfig(writeFiles({ 'nginx.conf': text, ...others }))
const load = (text, others) => inspect(text, others).config
const route = (directives) =>
  load(`upstream u { server a; server b; server c; } location / { proxy_pass http://u; ${directives} }`).routes[0]

test('an excerpt keeps its meaning, and listens on loopback', () => {
  expect(load(EXCERPT)).toMatchObject({
    listen: [{ host: '127.0.0.1', port: 8080 }],
    upstreams: { resilient: { servers: [{ url: 'http://flaky:8080' }, { url: 'http://orders-v1:8080' }] } },
    routes: [
      {
        path: '/resilient/',
        upstream: 'resilient',
        rewrite: '/',
        retryOn: ['error', 'timeout', 503],
        attemptTimeoutMs: 60_000,
        maxBodyBytes: 1024 * 1024,
        requestHeaders: { host: 'resilient' },
        websocket: false,
      },
      { exact: '/resilient', respond: { status: 301 } },
      { path: '/', respond: { status: 404 } },
    ],
  })
})

test.each([
  ['CRLF and a BOM', `\uFEFF${EXCERPT.replace(/[;{]/g, '$&\r\n')}`],
  ['tabs', EXCERPT.replaceAll(' ', '\t')],
  ['comments', EXCERPT.replace(/[;{]/g, '$& # it\'s a "note"; }\n')],
  ['quotes', EXCERPT.replace('/resilient/ ', '"/resilient/" ').replace('http://resilient/', "'$&'")],
  ['no spaces to spare', EXCERPT.replace(/\s*([;{}])\s*/g, '$1')],
  ['defaults spelt out', `proxy_read_timeout 1m; client_max_body_size 1024K; ${EXCERPT}`],
])('%s read like a clean file', (_, text) => {
  expect(load(text)).toEqual(load(EXCERPT))
})

test.each([
  ['', { deadlineMs: 180_000, retryOn: ['error', 'timeout'] }],
  ['proxy_read_timeout 30;', { deadlineMs: 90_000, attemptTimeoutMs: 30_000, idleMs: 30_000 }],
  ['proxy_read_timeout "1m 30s500ms";', { attemptTimeoutMs: 90_500 }],
  ['proxy_read_timeout 1y;', { deadlineMs: 2 ** 31 - 1, idleMs: 2 ** 31 - 1 }],
  ['proxy_next_upstream off;', { deadlineMs: 60_000, attempts: 1, retryOn: [] }],
  ['proxy_next_upstream error non_idempotent;', { deadlineMs: 60_000, retryOn: ['error'], idempotent: false }],
  ['proxy_next_upstream http_404;', { attempts: 3, retryOn: [404] }],
  ['proxy_next_upstream_tries 2;', { deadlineMs: 120_000, attempts: 2 }],
  ['proxy_next_upstream_timeout 5s;', { deadlineMs: 65_000, retryWindowMs: 5000 }],
  ['client_max_body_size 10m;', { maxBodyBytes: 10 * 1024 * 1024 }],
  ['client_max_body_size 0;', { maxBodyBytes: undefined }],
  ['proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection "Upgrade";', { websocket: true }],
  ['proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $connection_upgrade;', { websocket: true }],
  ['proxy_set_header Upgrade $http_upgrade;', { websocket: false }],
  ['add_header X-Frame-Options "deny" always;', { addHeaders: [{ value: 'deny', always: true }] }],
])('%s', (directives, expected) => {
  expect(route(directives)).toMatchObject(expected)
})

test.each([
  ['off', '$(header.api-key)'],
  ['on', '$(header.api-key)$(header.api_key)'],
])('with underscores_in_headers %s, $http_api_key is %s', (flag, key) => {
  const text = `underscores_in_headers ${flag}; location / { proxy_pass http://a; proxy_set_header Key $http_api_key; }`
  expect(load(text).routes[0].requestHeaders.key).toBe(key)
})

test("limits on clients are the most generous server's", () => {
  const { limits } = load(`events { worker_connections 65535; }
    http { keepalive_timeout 620s; server { keepalive_timeout 5; } server { client_header_timeout 1m; } }`)
  expect(limits).toMatchObject({ keepAliveMs: 620_000, headersMs: 60_000, connections: 65_535 })
})

test('weights, backups and servers that are down', () => {
  const { upstreams, routes } = load(`
    upstream u { server a weight=3; server b:81 backup; server c down; server unix:/run/app.sock; }
    upstream gone { server a down; }
    location / { proxy_pass http://u; }
    location /gone { proxy_pass http://gone; }`)
  expect(upstreams.u.servers).toEqual([
    { url: 'http://a', weight: 3, backup: false },
    { url: 'http://b:81', weight: 1, backup: true },
    { url: 'unix:/run/app.sock', weight: 1, backup: false },
  ])
  expect(routes[1].respond.status).toBe(502)
})

test('locations share an upstream unless they connect to it differently', () => {
  const { upstreams, routes } = load(`upstream u { server a:443; }
    location /a { proxy_pass https://u; }
    location /b { proxy_pass https://u; }
    location /c { proxy_pass https://u; proxy_ssl_verify on; proxy_ssl_name api.test; proxy_connect_timeout 1s; }`)
  expect(routes.slice(0, 3).map(({ upstream }) => upstream)).toEqual(['u', 'u', 'u-2'])
  expect(upstreams.u.tls).toEqual({ verify: false })
  expect(upstreams['u-2']).toMatchObject({ connectTimeoutMs: 1000, tls: { verify: true, servername: 'api.test' } })
})

test("listeners, with the default server's certificate first", () => {
  const site = (name, listen) =>
    `server { listen ${listen}; server_name ${name}; ssl_certificate ${name}.pem; ssl_certificate_key ${name}.key; return 204; }`
  const sites = [site('a', '443 ssl http2'), site('b', '443 default_server'), site('c', '[::1]')]
  const file = writeFiles({ 'nginx.conf': `ssl_protocols TLSv1.3; ${sites.join('')}` })
  const [a, b] = ['a', 'b'].map((name) => writeCertificate(dirname(file), name))
  const { listen, routes } = loadConfig(file)
  expect(listen).toMatchObject([
    {
      host: '0.0.0.0',
      port: 443,
      http2: true,
      minTls: 'TLSv1.3',
      tls: [b, a],
    },
    { host: '::1', port: 80, tls: [] },
  ])
  expect(routes.map(({ listeners, host }) => `${listeners} ${host}`)).toEqual([
    '0.0.0.0:443 a',
    '0.0.0.0:443 b,*',
    '[::1]:80 *',
  ])
})

test('what is not carried over is listed, with every line that has it', () => {
  const { notes } = inspect(
    `sendfile on;\ngzip on;\nproxy_next_upstream error non_idempotent;\nlocation / {\nsendfile off; proxy_pass https://a; }`,
  )
  const lines = notes.map(
    ({ kind, places, message }) => `${kind} ${places.map((place) => place.split(':').at(-1))} ${message}`,
  )
  expect(lines).toEqual(
    expect.arrayContaining([
      'tuning 1,5 sendfile',
      'difference 2 gzip: the gateway does not compress responses',
      expect.stringMatching(/^hazard 3 non_idempotent/),
    ]),
  )
})

test.each([
  ['error_page 502 /50x.html; location / { return 204; }', 'difference', 'errors keep their status'],
  ['location /.well-known { root /srv; }', 'difference', 'only ACME tokens are served'],
  ['location / { deny all; return 204; }', 'hazard', '"return" answers before allow, deny'],
])('%s is accepted with a note', (text, kind, message) => {
  expect(inspect(text).notes).toContainEqual(
    expect.objectContaining({ kind, message: expect.stringContaining(message) }),
  )
})

describe('refused, with its line', () => {
  test.each([
    ...['satisfy any', 'auth_basic "x"', 'auth_request /auth', 'internal'].map((line) => [
      `${line};`,
      'controls access',
    ]),
    ['limit_except GET { deny all; }', 'controls access'],
    ['allow 10.0.0.0/33;', 'not an IP address or a range'],
    ['set_real_ip_from 10.0.0.1;', 'not supported directly in "location"'],
    ['limit_req zone=one;', 'no limit_req_zone is named "one"'],
    ['limit_conn one 1;', 'not its connections'],
    ['if ($http_x = "a") { proxy_pass http://b; }', 'may hold only "return" and "add_header"'],
    ['if (-f $uri) { return 403; }', 'only to test a part of the request'],
    ['if ($host = $http_x) { return 403; }', 'only to compare with a constant'],
    ['if ($host == a) { return 403; }', '"==" is not one of'],
    ['if $host { return 403; }', 'must be in ( )'],
    ['if ($host ~ (a)) { return 200 $1; }', '$1 is not a group'],
    ['rewrite ^/a /b break; if ($args) { return 403; }', 'move it up'],
    ['set $a $http_x;', 'only with a constant'],
    ['set $args a;', "one of nginx's own"],
    [`set $a ${'a'.repeat(3000)}; set $b $a$a;`, 'longer than 4096'],
    ['expires modified 1h;', 'with a time, epoch, max or off'],
    ['error_page 502 =200 /50x.html;', 'only for the stock'],
    ['error_page 502 @fallback;', 'only for the stock'],
    ['sub_filter a b;', '"sub_filter" is not supported'],
    ['proxy_read_timout 1s;', 'did you mean "proxy_read_timeout"?'],
    ['sendfile on\ndeny all;', 'is a ";" missing?'],
    ['index a.html\ndeny all;', 'is a ";" missing?'],
    ['listen 80;', 'not supported directly in "location"'],
    ['location /a { }', 'inside another'],
    ['proxy_pass http://b;', 'is repeated'],
    ['proxy_read_timeout 1.5s;', '"1.5s" is not a time'],
    ['client_max_body_size 10MB;', '"10MB" is not a size'],
    ['proxy_next_upstream http_418;', 'is not a condition'],
    ['proxy_set_header A $ssl_client_s_dn;', '$ssl_client_s_dn is not supported'],
    ['proxy_set_header Content-Length 5;', 'the gateway manages the connection'],
    ['add_header Connection keep-alive;', 'describes the connection'],
    ['add_header Content-Length 0;', 'describes the connection'],
    ['proxy_set_header X-Real-IP: $remote_addr;', 'is not a header name'],
    ['rewrite ^/a /b last;', 'only "rewrite … break"'],
    ['rewrite ^/a /$1 break;', '$1 is not a group'],
    ['rewrite ^/[[:alpha:]] /b break;', 'in the regular expression is not supported'],
    ['rewrite ^/a\\K /b break;', '\\K in the regular expression'],
    ['rewrite ^/a++ /b break;', "JavaScript's syntax"],
    ['try_files $uri @app;', 'serves no files'],
    ['add_header A "b;', 'never closed'],
    ['deny\u00a0all;', 'no-break space'],
    ['}}', 'closes nothing'],
  ])('%s', (line, message) => {
    const attempt = () => load(`location / { proxy_pass http://a;\n${line}\n}`)
    expect(attempt).toThrow('nginx.conf:2: ')
    expect(attempt).toThrow(message)
  })

  test.each([
    ['upstream u { sticky cookie id; server a; } location / { }', 'keep a client on one server'],
    ['upstream u { hash $uri stable; server a; } location / { proxy_pass http://u; }', 'only "consistent"'],
    ['upstream u { hash $other; server a; } location / { proxy_pass http://u; }', '$other is not supported'],
    ['upstream u { hash fixed; server a; } location / { proxy_pass http://u; }', 'must name a part of the request'],
    ['proxy_cache_path /c keys_zone=c:1m; location / { proxy_cache c; }', '"proxy_cache" is not supported'],
    ['upstream u { server a max_conns=5; } location / { }', '"max_conns=5" is not supported'],
    ['root /srv/site; location /api/ { proxy_pass http://a; }', 'serves no files'],
    ['location / { proxy_pass http://$backend; }', 'no variable in it'],
    ['location / { set $to $host; proxy_pass http://$to; }', 'no variable in it'],
    ['location ~ /(.*) { proxy_pass http://$1; }', 'no variable in it'],
    ['location ~ /(.*) { if ($args ~ a) { return 403; } proxy_pass http://a/$1; }', '$1 is not a group'],
    ['server { if ($host) { add_header A b; } }', 'needs a location around it'],
    ['underscores_in_headers on; server { if ($http_a_b) { return 403; } }', 'either of two headers'],
    ['server { set_real_ip_from lb.internal; }', 'not an IP address or a range'],
    ['server { set_real_ip_from ::1; real_ip_header proxy_protocol; }', 'PROXY protocol'],
    ['limit_req_zone $uri zone=a:1m rate=0.5r/s; server { }', '"0.5r/s" is not a rate'],
    ['location /.well-known/acme-challenge/ { root html; }', 'must be an absolute path'],
    ['location /.well-known/matrix/ { root /srv; }', 'serves no files'],
    ['location /a/ { allow ::1; deny all; alias /srv/; }', 'serves no files'],
    ['location ~ a { proxy_pass http://a/b; }', 'cannot have a URI'],
    ['location /a { } location ^~ /a { }', 'already at'],
    ['server { listen 80 proxy_protocol; }', '"proxy_protocol" is not supported'],
    ['server { listen 443 ssl; }', 'no ssl_certificate'],
    ['server { listen 80; } server { listen 127.0.0.1:80; }', 'beside 0.0.0.0:80'],
    ['server { server_name ~^a; }', 'use names and wildcards'],
    ['server { server_name a\nssl_verify_client on; }', 'is a ";" missing?'],
    ['map $uri $a { default 1; } location / { return 200 $a; }', '$a is not supported'],
    ['location ~ /(a) { rewrite (b) /$1 break; proxy_set_header A $1; proxy_pass http://a; }', '$1 is not a group'],
    ['stream { } http { server { } }', 'proxies only HTTP'],
    ['location / {', 'never closed'],
    ['routes: []', 'must end in .yaml'],
  ])('%s', (text, message) => {
    expect(() => load(text)).toThrow('nginx.conf:1: ')
    expect(() => load(text)).toThrow(message)
  })

  test.each([
    'upstream u { server a; server b down;\nserver c weight=0;\n} location / { proxy_pass http://u; }',
    'server { } server {\nserver_name a.test:8080;\nlocation / { } }',
  ])('%j', (text) => {
    expect(() => load(text)).toThrow('nginx.conf:2: ')
  })

  test.each([
    ['site.conf', 'location / {\nreturn 200 TEXT; }'],
    ['site.yaml', 'routes:\n- { path: /, respond: { status: 200, body: TEXT } }'],
  ])('another encoding in a value of %s, but not in a comment', (name, text) => {
    const loadWith = (value) =>
      loadConfig(writeFiles({ [name]: Buffer.from(`# café\n${text.replace('TEXT', value)}`, 'latin1') }))
    expect(loadWith('tea').routes[0].respond.body).toBe('tea')
    expect(() => loadWith('café')).toThrow(`${name}:3: this line is not UTF-8`)
  })

  test('every blocker at once, and each of them once', () => {
    const lines = [
      'upstream u { server a max_conns=1; server b; } server {',
      'listen 80 proxy_protocol;',
      'root /srv/site;',
      'add_header A $ssl_cipher;',
      'location /a { sub_filter a b; proxy_pass http://u;',
      'proxy_set_header B $unknown;',
      'proxy_set_header C $also_unknown;',
      'rewrite ^ /b last;',
      'allow nobody; }',
      'location @named { }',
      'location /c { proxy_pass http://$host; } }',
    ]
    const everyLine = lines.map((_, index) => `.*nginx.conf:${index + 1}: .*`).join('\n')
    expect(() => load(lines.join('\n'))).toThrow(new RegExp(`^${everyLine}$`))
  })

  test.each(['mp4', 'gunzip on', 'geo a b', 'ssi on', 'etag off'])('%s is not taken for a misspelling', (line) => {
    expect(() => load(`location / { ${line}; }`)).toThrow(/is not supported[^?]*$/)
  })
})

describe('include', () => {
  const site = (name) => `location ~ ${name} { return 204; }`

  test('takes patterns in order, follows links, and skips hidden files', () => {
    const file = writeFiles({
      'nginx.conf': 'include on/*; include none/*.conf;',
      'on/c': site('c'),
      'on/a': site('a'),
      'on/.swap': '{',
      'off/b': site('b'),
    })
    symlinkSync(join(dirname(file), 'off/b'), join(dirname(file), 'on/b'))
    expect(loadConfig(file).routes.map(({ regex }) => regex)).toEqual(['a', 'b', 'c', undefined])
  })

  test.each([
    ['a directory that cannot be opened', 'acl', 'acl', 'cannot search'],
    ['a link that cannot be followed', 'on/acl.conf', 'nowhere', 'cannot read'],
  ])('does not pass over %s', (_, link, target, message) => {
    const file = writeFiles({ 'nginx.conf': `include ${link.split('/')[0]}/*.conf; ${site('a')}`, 'on/b': '' })
    symlinkSync(target, join(dirname(file), link))
    expect(() => loadConfig(file)).toThrow(`nginx.conf:1: ${message}`)
  })

  test('tells of a pattern that matches nothing', () => {
    const { notes } = inspect(`include acl/*.conf; ${site('a')}`)
    expect(notes.map(({ message }) => message)).toContain('include acl/*.conf matches no file')
  })

  test("from a site's file starts beside nginx.conf", () => {
    const file = writeFiles({ 'sites/api': 'include params;', params: site('a'), 'nginx.conf': '' })
    expect(loadConfig(file).routes[0].regex).toBe('a')
  })

  test.each([
    ['a fault inside', { a: '\n\nauth_basic a;' }, /\/a:3: "auth_basic"/],
    ['a missing file', {}, /nginx.conf:1: cannot read .*does not exist/],
    ['a cycle', { a: 'include nginx.conf;' }, 'includes itself'],
    ['a device', { a: 'include /dev/null;' }, 'not a regular file'],
    ['a search of a whole tree', { a: 'include **/x;' }, 'no "**"'],
    ['too many files', { a: 'include b;'.repeat(100), b: 'include c;'.repeat(100), c: '' }, 'more than 2000 files'],
    ['too much text', { a: 'include b;'.repeat(9), b: ' '.repeat(2 ** 19) }, 'more than 4 MiB'],
    ['deep nesting', { a: 'a {'.repeat(100_000) }, 'nested over 16 deep'],
  ])('refuses %s', (_, files, message) => {
    expect(() => load('include a;', files)).toThrow(message)
  })
})

test('a file that multiplies into too much is refused', () => {
  const locations = Array.from({ length: 1000 }, (_, index) => `location /${index} { proxy_pass http://a; }`)
  const headers = `add_header A ${'b'.repeat(4000)};`.repeat(100)
  expect(() => load(headers + locations.join('\n'))).toThrow('expands to more than 16 MiB')
  expect(() => load('allow all;'.repeat(50_000) + locations.join('\n'))).toThrow('expands to more than 16 MiB')
  const repeated = `set $a ${'a'.repeat(4000)}; ${`add_header A ${'$a'.repeat(2000)};`.repeat(100)}`
  expect(() => load(repeated + locations.join('\n'))).toThrow('expand to more than 64 KiB')
})
