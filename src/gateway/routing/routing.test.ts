import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { ask, gatewayOf, gatewayTo, speak } from '../../../test/support/gateway.ts'
import { serve } from '../../../test/support/http.ts'

const named = (body, match) => ({ ...match, respond: { status: 200, body } })
const echoPath = () => serve((request, response) => response.end(request.url))
const outcome = ({ status, text }) => (status === 200 ? text : status)

describe('matching', () => {
  test('a route whose conditions fail is passed over', async () => {
    const gateway = await gatewayOf({
      routes: [
        named('canary', { path: '/a/', when: { method: ['GET', 'PUT'], 'cookie.canary': 'yes' } }),
        named('version', { path: '/a/', when: { 'param.v': { is: '', not: true } } }),
        named('group $(1)', { regex: '^/(a)/r', when: { 'header.x-r': { regex: '^r', ignoreCase: true } } }),
        named('rest $(1)', { path: '/' }),
        named('exact', { exact: '/a/x' }),
        named('before all', { when: { query: 'first' } }),
      ],
    })
    const canary = { headers: { cookie: 'a=1; canary=yes' } }
    for (const [path, options, expected] of [
      ['/a/?v=1', canary, 'canary'],
      ['/a/?v=1', { ...canary, method: 'POST' }, 'version'],
      ['/a/r', { headers: { 'x-r': 'Red' } }, 'group a'],
      ['/a/r', {}, 'rest '],
      ['/a/x', canary, 'exact'],
      ['/a/x?first', {}, 'before all'],
    ]) {
      expect(outcome(await ask(gateway, path, options))).toBe(expected)
    }
  })

  test.each([
    [[{ path: '/' }, { path: '/', when: { method: 'GET' } }], 'matches the same requests as routes[0]'],
    [[{ when: {} }], 'tests nothing'],
    [[{ when: { methd: 'GET' } }], '$(methd) is not a variable'],
    [[{ when: { method: { not: true } } }], 'needs exactly one of is and regex'],
    [[{ when: { 'header.x-canary': 1 } }], 'when.header.x-canary: must be a list or text'],
  ])('%j is refused', async (matches, message) => {
    await expect(gatewayOf({ routes: matches.map((match) => named('', match)) })).rejects.toThrow(message)
  })

  test('a path goes to its exact route, a privileged prefix, the first regex, or the longest prefix', async () => {
    const gateway = await gatewayOf({
      routes: [
        named('short', { path: '/a' }),
        named('long', { path: '/a/b/' }),
        named('exact', { exact: '/a/b/x.png' }),
        named('static', { path: '/static/', beforeRegex: true }),
        named('image $(1)', { regex: '([^/]+)\\.png$', ignoreCase: true }),
        named('later', { regex: 'png' }),
        named('accent', { path: '/café' }),
      ],
    })
    const expected = {
      '/apiary': 'short',
      '/a/b': 'short',
      '/a/b/c?x.png': 'long',
      '/a/b/x.png': 'exact',
      '/a/b/y%20z.PNG': 'image y%20z',
      '/static/y.png': 'static',
      '/caf%C3%A9/': 'accent',
      '/': 404,
    }
    for (const [path, route] of Object.entries(expected)) expect(outcome(await ask(gateway, path)), path).toBe(route)
  })

  test('hosts are tried from the most exact, and the first with a matching route wins', async () => {
    const hosts = ['api.example.com', '*.example.com', '*.eu.example.com', 'api.*', '*']
    const routes = hosts.map((host) => named(host, { host, path: host === '*' ? '/' : '/x' }))
    const gateway = await gatewayOf({ routes })
    const expected = {
      'API.Example.com.:8080': 'api.example.com',
      'a.b.example.com': '*.example.com',
      'api.eu.example.com': '*.eu.example.com',
      'api.other.org': 'api.*',
      'example.com': '*',
      '[::1]:80': '*',
      'a/b': 400,
    }
    for (const [host, route] of Object.entries(expected)) {
      expect(outcome(await ask(gateway, '/x', { headers: { host } })), host).toBe(route)
    }
    expect((await ask(gateway, '/y', { headers: { host: 'api.example.com' } })).text).toBe('*')
    expect((await ask(gateway, 'http://api.example.com/x')).text).toBe('api.example.com')
  })

  test('a route can belong to one listener', async () => {
    const listen = ['public', 'private'].map((name) => ({ name, address: 0 }))
    const { urls } = await gatewayOf({ listen, routes: [named('hello', { path: '/', listeners: 'private' })] })
    expect(await Promise.all(urls.map(async (url) => outcome(await ask({ url }))))).toEqual([404, 'hello'])
  })
})

describe('a request never escapes its prefix', () => {
  const guarded = async () =>
    gatewayOf({
      upstreams: { app: { servers: (await echoPath()).url } },
      routes: [
        { path: '/open/', upstream: 'app' },
        { path: '/files', upstream: 'app', rewrite: '/open/' },
        { path: '/admin', respond: { status: 403 } },
      ],
    })

  test.each([
    ['/open/../admin', 403],
    ['/open/%2e%2e/admin', 403],
    ['/open%2f..%2fadmin', 403],
    ['//admin', 403],
    ['/%61dmin', 403],
    ['/admin/../open/x', '/open/x'],
    ['/open/a%2Fb?q=%2f&&', '/open/a%2Fb?q=%2f&&'],
    ['/open//a/./%ff%2541', '/open/a/%FF%2541'],
    ['/%66iles/a%2Fb', '/open//a%2Fb'],
    ['/files../admin', 400],
    ['/files%2e%2e/admin', 400],
    ['/open/..\\admin', 400],
    ['/open/..;/admin', 400],
    ['/open/..#', 400],
    ['/../open/', 400],
    ['/open/%zz', 400],
    ['/open/%00', 400],
    ['/open/%0d%0a', 400],
  ])('%s gives %s', async (path, expected) => {
    expect(outcome(await ask(await guarded(), path))).toBe(expected)
  })

  test('whatever the path, as a URL parser reads it', async () => {
    const gateway = await guarded()
    const pieces = fc.constantFrom('/', '/', '.', '..', '%2e', '%2F', '%5c', '\\', '%25', 'open', 'admin', ';', '?')
    const paths = fc.tuple(fc.constantFrom('/open/', '/files', '/'), fc.array(pieces, { maxLength: 7 }))
    const staysInside = fc.asyncProperty(paths, async ([start, rest]) => {
      const { status, text } = await ask(gateway, start + rest.join(''))
      if (status !== 200) expect([400, 403, 404]).toContain(status)
      else expect(decodeURIComponent(new URL(`http://upstream${text}`).pathname)).toMatch(/^\/open\//)
    })
    await fc.assert(staysInside, { seed: 5, numRuns: 400 })
  })
})

describe('the path that is sent', () => {
  const rules = [
    { regex: '^/user/([^/]+)$', to: '/profile', query: 'name=$(1)' },
    { regex: '^/old/(.*)', to: '$(1)', dropQuery: true },
    { regex: '^/dot(.*)', to: '/x/$(1)' },
  ]
  test.each([
    [{ path: '/api/', rewrite: '/' }, '/api/a%20b?c', '/a%20b?c'],
    [{ path: undefined, exact: '/a', rewrite: '/b' }, '/a?c', '/b?c'],
    [{ sendPath: 'normalised' }, '/a%2Fb/%41%7c', '/a/b/A%7C'],
    [{ sendPath: 'raw' }, '/a/..//b', '/a/..//b'],
    [{ rewrite: rules }, '/user/a&b%20c?page=2', '/profile?name=a%26b%20c&page=2'],
    [{ rewrite: rules }, '/old/a%3Fb?page=2', '/a%3Fb'],
    [{ rewrite: rules }, '/dot..', 400],
    [{ rewrite: rules }, '/other%2F', '/other%2F'],
  ])('%j sends %s as %s', async (route, path, expected) => {
    expect(outcome(await ask(await gatewayTo(await echoPath(), { route }), path))).toBe(expected)
  })
})

test('a route can answer by itself', async () => {
  const gateway = await gatewayOf({
    routes: [
      { path: '/moved', respond: { status: 308, location: 'https://$(hostname)$(path)$(search)' } },
      { path: '/gone', respond: { status: 410 }, responseHeaders: { 'x-by': 'gateway' } },
      { path: '/hang-up', respond: 'close' },
      { ...named('é $(method) $(clientIp) $(query) $(origin)', { path: '/' }), maxBodyBytes: 4 },
    ],
  })
  const moved = await ask(gateway, '/moved/a%20b?c')
  expect([moved.status, moved.headers.location, moved.text]).toEqual([308, 'https://127.0.0.1/moved/a%20b?c', ''])
  const gone = await ask(gateway, '/gone')
  expect([JSON.parse(gone.text), gone.headers['x-by']]).toEqual([{ title: 'Gone', status: 410 }, 'gateway'])
  expect(await speak(gateway, 'GET /hang-up HTTP/1.1\r\nHost: a\r\n\r\n')).toBe('')
  for (const headers of [{}, { 'transfer-encoding': 'chunked' }]) {
    const post = async (body) => outcome(await ask(gateway, '/?q', { method: 'POST', headers, body }))
    expect([await post('1234'), await post('12345')]).toEqual([`é POST 127.0.0.1 q ${gateway.url}`, 413])
  }
})
