// biome-ignore-all lint/suspicious/noTemplateCurlyInString: `${NAME}` is the syntax under test
import { copyFileSync } from 'node:fs'
import { availableParallelism } from 'node:os'
import { dirname, join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { parse } from 'yaml'
import { writeCertificate } from '../../test/support/certificate.ts'
import { writeFiles } from '../../test/support/files.ts'
import { ConfigError } from './error.ts'
import { loadConfig, parseConfig } from './load.ts'

const SAMPLE = `listen: 127.0.0.1:8080
upstreams:
  orders:
    servers: [http://flaky:8080, http://orders-v1:8080]
    concurrency: 20
routes:
  - path: /resilient/
    upstream: orders
    rewrite: /
    deadlineMs: 2000
`

const load = (text, options = {}, name = 'gateway.yaml') => loadConfig(writeFiles({ [name]: text }), options)

function complaint(text, options = {}, name = 'gateway.yaml') {
  try {
    load(text, options, name)
  } catch (error) {
    expect(error).toBeInstanceOf(ConfigError)
    return error.message.replace(/^.*gateway\.\w+:/gm, '')
  }
  throw new Error('the file was accepted')
}

test('fills in the defaults', () => {
  expect(load(SAMPLE)).toMatchObject({
    listen: [{ host: '127.0.0.1', port: 8080, name: '127.0.0.1:8080', tls: [] }],
    workers: 1,
    trustedProxies: [],
    log: { access: false },
    upstreams: {
      orders: {
        servers: [
          { url: 'http://flaky:8080', weight: 1, backup: false },
          { url: 'http://orders-v1:8080', weight: 1, backup: false },
        ],
        concurrency: 20,
        tls: { verify: true },
      },
    },
    routes: [{ name: '/resilient/', host: ['*'], rewrite: '/', deadlineMs: 2000, forwarded: true, idempotent: false }],
  })
})

test.each([
  [8080, '127.0.0.1', 8080],
  [':80', '127.0.0.1', 80],
  ['0.0.0.0:443', '0.0.0.0', 443],
  ['[::1]:9', '::1', 9],
])('listen: %s', (listen, host, port) => {
  expect(parseConfig({ ...parse(SAMPLE), listen }).listen).toMatchObject([{ host, port }])
})

test('the listen option moves the only listener, and refuses to choose among several', () => {
  expect(load(SAMPLE, { listen: '9000' }).listen).toMatchObject([{ host: '127.0.0.1', port: 9000 }])
  const listening = (addresses) => SAMPLE.replace('127.0.0.1:8080', addresses)
  expect(load(listening('[0.0.0.0:80, "[::]:80"]'), { listen: '9000' }).listen).toHaveLength(1)
  expect(complaint(listening('[80, 81]'), { listen: '9000' })).toMatch('several listeners')
  expect(complaint(SAMPLE, { listen: 'here' })).toMatch('--listen: "here" is not an address')
})

test('workers: auto is one a core', () => {
  expect(load(`workers: auto\n${SAMPLE}`).workers).toBe(availableParallelism())
})

test('file paths start at the directory of the configuration', () => {
  const listen = '{ address: 443, tls: { cert: tls/a.pem, key: tls/a.key } }'
  const text = `${SAMPLE.replace('127.0.0.1:8080', listen)}    idempotency: { store: 'sqlite:keys.db', caller: Authorization }`
  const file = writeFiles({ 'gateway.yaml': text, 'tls/a.pem': '', 'tls/a.key': '' })
  expect(() => loadConfig(file)).toThrow('a.pem is not a PEM file')
  const [own, other] = ['a', 'b'].map((name) => writeCertificate(join(dirname(file), 'tls'), name))
  const config = loadConfig(file)
  expect(config.listen[0].tls[0].cert).toBe(own.cert)
  expect(config.routes[0].idempotency).toMatchObject({
    store: `sqlite:${join(dirname(file), 'keys.db')}`,
    caller: ['authorization'],
  })
  expect(complaint(text)).toMatch(/^1: listen\[0\].tls: cannot read .*a\.pem/)
  copyFileSync(other.key, own.key)
  expect(() => loadConfig(file)).toThrow('key values mismatch')
})

describe('files as people save them', () => {
  const json = JSON.stringify(parse(SAMPLE), null, '\t')
  test.each([
    ['CRLF and a BOM', `\uFEFF${SAMPLE.replaceAll('\n', '\r\n')}`],
    ['CR alone', SAMPLE.replaceAll('\n', '\r')],
    ['comments', `# gateway\n---\n${SAMPLE.replaceAll('\n', '\t# note\n')}`],
    ['quoted numbers', SAMPLE.replace('2000', '"2000"').replace(': 20\n', ": '20'\n")],
    ['separators in numbers', SAMPLE.replace('2000', '2_000')],
    ['servers without a scheme, or with a slash', SAMPLE.replace('http://flaky', 'flaky').replace('0]', '0/]')],
    ['a merged anchor', SAMPLE.replace('deadlineMs: 2000', '<<: &usual { deadlineMs: 2000 }')],
    ['keys with nothing under them', `${SAMPLE}    requestHeaders:\nlimits:\n`],
    ['JSON with tabs, CRLF and a BOM', `\uFEFF${json.replaceAll('\n', '\r\n')}`, 'gateway.json'],
    ['JSON with a final comma', json.replace('2000', '2000,'), 'gateway.json'],
    ['JSON with comments', `// gateway\n${json.replace('2000', '2000 /* two\nseconds */')}`, 'gateway.json'],
  ])('%s', (_, text, name) => {
    expect(load(text, {}, name)).toEqual(load(SAMPLE))
  })
})

describe('a fault is named with its line', () => {
  test.each([
    ['deadlineMs: 2000', 'deadlinMs: 2000', '10: routes[0].deadlinMs: unknown key; did you mean "deadlineMs"?'],
    ['deadlineMs: 2000', 'deadline: 2000', 'did you mean "deadlineMs"?'],
    ['deadlineMs: 2000', 'retries: 3\n    timeout: 5', /^10: .*"attempts"\?\n11: .*"deadlineMs"\?$/],
    ['deadlineMs: 2000', 'deadlineMs: 2s', '10: routes[0].deadlineMs: must be a plain number with no unit, not "2s"'],
    ['deadlineMs: 2000', 'deadlineMs: -5', /^10: routes\[0\].deadlineMs: must be .*-5/],
    ['deadlineMs: 2000', 'attempts: 0', /^10: routes\[0\].attempts: must be/],
    ['deadlineMs: 2000', 'layer: top', '10: routes[0].layer: must be "nearest" or "here" or "every", not "top"'],
    ['deadlineMs: 2000', 'retryOn: [error, 200]', '10: routes[0].retryOn[1]: must be error, timeout or a status'],
    ['deadlineMs: 2000', 'idempotency: { store: "sqlite:a" }', '10: routes[0].idempotency.caller: is missing'],
    ['deadlineMs: 2000', 'idempotency: yes', /^10: routes\[0\].idempotency: must be "upstream" or a map/],
    ['deadlineMs: 2000', 'requestHeaders: { a: $(ip) }', '10: routes[0].requestHeaders.a: $(ip) is not a variable'],
    ['deadlineMs: 2000', 'requestHeaders: { a: "1\\r\\nb: 2" }', 'must be one line'],
    ['deadlineMs: 2000', 'requestHeaders: { Content-Length: "1" }', 'the gateway sets it'],
    ['deadlineMs: 2000', 'requestHeaders: { version: 1.10 }', 'put quotes around it'],
    ['deadlineMs: 2000', 'requestHeaders: [a]', '10: routes[0].requestHeaders: must be a map'],
    ['deadlineMs: 2000', 'host:', /^10: routes\[0\].host: .*not empty/],
    ['deadlineMs: 2000', 'respond: close', '7: routes[0]: needs exactly one of upstream and respond'],
    ['deadlineMs: 2000', 'rewrite: /a', '10: the key "rewrite" is repeated'],
    ['    deadlineMs: 2000', '  - { path: /resilient/, respond: close }', '10: routes[1]: matches the same requests'],
    ['path: /resilient/', 'regex: (', /^7: routes\[0\].regex: Invalid regular expression/],
    ['path: /resilient/', 'path: resilient/', '7: routes[0].path: must begin with /'],
    ['path: /resilient/', 'path: /resilient/*', /^7: routes\[0\].path: .*"\*".* the prefix \/resilient\/,/],
    ['path: /resilient/', 'path: /users/:id', /":id" would match only itself; use the prefix \/users\/, or a regex/],
    ['path: /resilient/', 'path: /users/*/orders', '"*" would match only itself'],
    ['path: /resilient/', 'exact: /users/{id}/orders', '7: routes[0].exact: is plain text, so "{id}"'],
    ['deadlineMs: 2000', 'idempotency: { store: "sqlite://keys.db", caller: a }', 'write sqlite:keys.db'],
    ['deadlineMs: 2000', 'idempotency: { store: "sqlite:a", caller: a, maxRequestBytes: 1e9 }', 'from 1 to 268435456'],
    ['deadlineMs: 2000', 'idempotency: { store: "sqlite:a", caller: a, ttlMs: 1e12 }', 'idempotency.ttlMs: must be'],
    ['listen: ', 'listen:\u00a0', '1: this line has a no-break space'],
    ['listen:', '```yaml\nlisten:', '1: remove the ``` lines'],
    ['routes:', 'log: { summaryMs: 1e8 }\nroutes:', 'log.summaryMs: must be a whole number from 1 to 86400000'],
    [
      'upstream: orders',
      'upstream: order',
      '8: routes[0].upstream: no upstream is named "order"; did you mean "orders"?',
    ],
    ['upstream: orders', 'upstream: constructor', 'no upstream is named "constructor"'],
    ['concurrency: 20', 'concurrency: 0.5', /^5: upstreams.orders.concurrency: must be/],
    ['concurrency: 20', 'budget: { ratoi: 1 }', '5: upstreams.orders.budget.ratoi: unknown key; did you mean "ratio"?'],
    ['concurrency: 20', 'budget: { ratio: -1 }', /^5: upstreams.orders.budget.*must be/],
    ['http://flaky:8080', 'http://flaky/api', /^4: upstreams.orders.servers\[0\].*must have no path/],
    [
      'http://flaky:8080',
      '{ url: a, wieght: 2 }',
      '4: upstreams.orders.servers[0].wieght: unknown key; did you mean "weight"?',
    ],
    ['127.0.0.1:8080', '80800', /^1: listen.*"80800" is not an address/],
    ['listen: 127.0.0.1:8080', 'admin: 8080', '127.0.0.1:8080 is used twice'],
    ['listen: 127.0.0.1:8080', 'trustedProxies: [10.0.0.0/33]', '1: trustedProxies[0]: "10.0.0.0/33" is not'],
    ['    concurrency', '\tconcurrency', /^5: Tabs are not allowed/],
    ['routes:', '---\nroutes:', '6: a second document begins here'],
  ])('%s as %s', (from, to, message) => {
    expect(complaint(SAMPLE.replace(from, to))).toMatch(message)
  })

  test('in JSON too, and all of them at once', () => {
    const json = '{\n"workers": 0,\n"routes": [\n{ "path": "/",\n"upstreem": "a" }]}'
    expect(complaint(json, {}, 'gateway.json').split('\n')).toEqual([
      '2: workers: must be a whole number from 1 to 1024, not 0',
      '5: routes[0].upstreem: unknown key; did you mean "upstream"?',
    ])
  })

  test('once, where a list or a map would both do', () => {
    expect(complaint(SAMPLE.replace('http://flaky:8080', '{ url: a, weight: 0 }'))).toMatch(/^4: .*\[0\].weight: .*0$/)
    expect(complaint(`limits: [a, b]\n${SAMPLE}`)).toBe('1: limits: must be a map of keys and values, not a list')
  })

  test('without repeating a password', () => {
    expect(complaint(SAMPLE.replace('//flaky', '//me:hunter2@flaky'))).not.toMatch('hunter2')
  })
})

describe('the environment', () => {
  const text = SAMPLE.replace('2000', '${DEADLINE:-2000}').replace('127.0.0.1:8080', '127.0.0.1:${PORT}')

  test('fills values, with defaults', () => {
    expect(load(text, { env: { PORT: '8080' } })).toEqual(load(SAMPLE))
    expect(load(text, { env: { PORT: '1', DEADLINE: '7' } }).routes[0].deadlineMs).toBe(7)
  })

  test('must have what the file names', () => {
    expect(complaint(text, { env: {} })).toBe('1: the environment variable PORT is not set')
  })

  test('cannot change the structure, and is not read in comments or after $$', () => {
    const header = `${SAMPLE}    requestHeaders:\n      a: \${A} $\${B} # \${C}`
    expect(load(header, { env: { A: '", b: ${A}' } }).routes[0].requestHeaders).toEqual({ a: '", b: ${A} ${B}' })
  })

  test('needs quotes inside brackets, and says so', () => {
    expect(complaint(SAMPLE.replace('http://flaky:8080', '${URL}'), { env: {} })).toMatch(/^4: .*put quotes around/)
  })
})

const nested = (value) => '['.repeat(60) + value + ']'.repeat(60)

test('a thousand routes may share an anchor, and an alias means the last anchor of its name', () => {
  const shared = (from) => Array.from({ length: 500 }, (_, n) => `- { <<: *d, path: /${from + n} }\n`).join('')
  const anchor = (name, ms) => `- &d { path: /${name}, respond: { status: 204 }, idleMs: ${ms} }\n`
  const { routes } = load(`routes:\n${anchor('a', 1)}${shared(0)}${anchor('b', 2)}${shared(500)}`)
  expect(routes.map(({ idleMs }) => idleMs)).toEqual([...Array(501).fill(1), ...Array(501).fill(2)])
})

test.each([
  ['empty', '# nothing\n', 'the file is empty'],
  ['too large', `${SAMPLE}#${' '.repeat(2 ** 20)}`, 'larger than the limit of 1 MiB'],
  ['UTF-16', Buffer.from(`\uFEFF${SAMPLE}`, 'utf16le'), 'save it as UTF-8'],
  ['deeply nested', '['.repeat(1e6), 'deeper than the limit of 100'],
  ['deeply nested in blocks', '- '.repeat(5e5), 'deeper than the limit of 100'],
  ['deep by its aliases', `a: &a ${nested('x')}\nb: ${nested('*a')}`, 'deeper than the limit of 100'],
  ['all closing brackets', ']'.repeat(1e6), /^1: Unexpected/],
  ['all commas', `[${','.repeat(1e6)}]`, 'limit of 500,000 values and punctuation marks'],
  ['one long text many times', `a: &a ${'x'.repeat(1e5)}\nb: [${'*a,'.repeat(200)}]`, /^2: .*16 MiB/],
  ['its own part', 'a: 1\nb: &b [*b]', '2: the alias *b is inside its own anchor'],
  ['short of an anchor', 'a: 1\nb: *c', '2: the alias *c has no anchor before it'],
  ['keyed by a list', '[a]: 1', '1: a key must be text'],
  [
    'an alias bomb',
    `a0: &a0 [x]\n${[...'123456789'].map((n) => `a${n}: &a${n} [${`*a${n - 1},`.repeat(9)}]`).join('\n')}`,
    'alias',
  ],
])('a file that is %s is refused', (_, text, message) => {
  expect(complaint(text)).toMatch(message)
})

test('a missing file is refused', () => {
  expect(() => loadConfig('nowhere.yaml')).toThrow('nowhere.yaml: cannot read the file: it does not exist')
})

test.each(['host: *.example.com', 'host: *', 'host: [::1]:80'])('%s is told that it needs quotes', (line) => {
  expect(complaint(`${SAMPLE}    ${line}`)).toMatch(/^11: put quotes around/)
})

test('TLS settings on an upstream that would get plain text are refused', () => {
  expect(complaint(SAMPLE.replace('concurrency: 20', 'tls: { servername: a }'))).toMatch(/^5: .*https:/)
})

test.each(['/:/websockets', '/:w:/', '/v1/jobs:cancel', '/at/12:30'])('the colon in %s is no parameter', (path) => {
  expect(load(SAMPLE.replace('/resilient/', path)).routes[0].path).toBe(path)
})
