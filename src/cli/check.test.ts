import { afterEach, expect, test, vi } from 'vitest'
import { writeFiles } from '../../test/support/files.ts'
import { loadConfig } from '../config/load.ts'
import { checkCommand } from './check.ts'

afterEach(() => vi.restoreAllMocks())

function check(file: string, ...options: string[]) {
  const result = { status: 0, stdout: '', stderr: '' }
  for (const stream of ['stdout', 'stderr'] as const) {
    vi.spyOn(process[stream], 'write').mockImplementation((text) => {
      result[stream] += text
      return true
    })
  }
  try {
    checkCommand.exitOverride().parse([file, ...options], { from: 'user' })
  } catch (error) {
    result.status = error.exitCode
  }
  return result
}

const YAML = `workers: 2
upstreams:
  orders: { servers: [a:1, b:1], budget: { ratio: 0.2 } }
  legacy: { servers: [c:1], budget: false }
routes:
  - { path: /orders/, upstream: orders, deadlineMs: 2000, requestHeaders: { authorization: hunter2 } }
  - { path: /pay, upstream: orders, idempotency: { store: 'postgres://me:hunter2@db/keys', caller: authorization } }
  - { exact: /old, upstream: legacy, attempts: 3 }
`

const NGINX = `upstream resilient { server flaky:8080; server orders-v1:8080; keepalive_requests 8; }
location /resilient/ { proxy_next_upstream error http_503 non_idempotent; proxy_pass http://resilient/; }
`

test("shows each route's effective policy and worst-case load, and no secret", () => {
  const { status, stdout } = check(writeFiles({ 'gateway.yaml': YAML }))
  expect(status).toBe(0)
  expect(stdout).toContain(`/orders/… → orders
    deadline    2 s
    attempts    5, backoff 500 ms doubling to 5 s, layer nearest
    retries on  error, timeout, 408, 429, 502, 503, 504, 520, 521, 522, 523, 524, 529
    writes      a POST or PATCH is resent only if it never left
    worst case  1.2× load in a lasting outage, plus a reserve of 60 retries, plus failovers to healthy servers`)
  expect(stdout).toMatch(/\/old → legacy.*worst case {2}3× load.*Hazards\n {2}- legacy has no budget/s)
  expect(stdout).not.toContain('hunter2')
})

test('shows what changes for an nginx file, and its hazards', () => {
  const { stdout } = check(writeFiles({ 'nginx.conf': NGINX }), '--listen', '9000')
  expect(stdout).toContain('127.0.0.1:9000')
  expect(stdout).toMatch(/Differences from nginx\n.*may try one again.*no effect here\n {2}keepalive_requests\n/s)
  expect(stdout).toMatch(/- non_idempotent lets nginx run a POST twice.*\n.*nginx\.conf:2/)
})

test('prints YAML that loads as the same configuration', () => {
  const file = writeFiles({ 'nginx.conf': NGINX })
  expect(loadConfig(writeFiles({ 'gateway.yaml': check(file, '--yaml').stdout }))).toEqual(loadConfig(file))
  expect(check(writeFiles({ 'gateway.yaml': YAML }), '--yaml')).toMatchObject({ status: 2, stdout: '' })
})

test('a bad file gets its name, line and cause, and exit status 2', () => {
  const file = writeFiles({ 'nginx.conf': `${NGINX}auth_basic staff;` })
  expect(check(file)).toEqual({
    status: 2,
    stdout: '',
    stderr: expect.stringContaining(`${file}:3: "auth_basic" is not supported`),
  })
})
