import { basename } from 'node:path'
import { describe, expect, it } from 'vitest'
import { writeFiles } from '../../../test/support/files.ts'
import { BUILT_IN, builtInScenario, builtInText } from './built-in.ts'
import { loadScenario, parseScenario } from './scenario.ts'
import { simulate } from './simulate.ts'

const START = 'durationMs: 1000\nclients: { rate: 10 }\nservices:\n'
const VALID = `${START}  api: { workers: 2 }\n`

function errorOf(text, others = {}) {
  const file = writeFiles({ 's.yaml': text, ...others })
  try {
    loadScenario(file)
  } catch (error) {
    return error.problems.map(({ file, line, message }) => `${basename(file)}:${line}: ${message}`).join('\n')
  }
}

describe('a scenario file', () => {
  it.each(Object.keys(BUILT_IN))('%s reads the same when printed and saved on Windows', (name) => {
    const file = writeFiles({ 'mine.yaml': `\ufeff${builtInText(name).replaceAll('\n', '\r\n')}` })
    expect(loadScenario(file)).toEqual(builtInScenario(name))
  })

  it('finds the entry and the dependency in any order', () => {
    const services = { db: null, api: { calls: 'db' }, web: { calls: ['api'] } }
    const { clients, dependency } = parseScenario({ durationMs: 1000, clients: { rate: 1 }, services })
    expect([clients[0].service, dependency]).toEqual(['web', 'db'])
  })

  it.each([
    [`${START}  api: { worker: 2 }`, 's.yaml:4: services.api.worker: unknown key; did you mean "workers"?'],
    [`${START}  api: { workers: 0 }`, 's.yaml:4: services.api.workers: must be a whole number, 1 or more, not 0'],
    [`${START}  api: { latencyMs: 40ms }`, 's.yaml:4: services.api.latencyMs: must be a plain number with no unit'],
    [`${START}  api: { latencyMs: { p50: 9, p99: 3 } }`, 's.yaml:4: services.api.latencyMs: needs either mean'],
    [`${START}  api: { latencyMs: [{ share: 0.5, ms: 1 }] }`, 'must have shares that add up to 1'],
    [`${START}  api: { latencyMs: [{ share: 1, ms: 1, shar: 1 }] }`, 'did you mean "share"?'],
    [`${START}  api: { guard: { concurency: 2 } }`, 'did you mean "concurrency"?'],
    [`${START}  api: { guard: { minMs: 9, deadlineMs: 5 } }`, 's.yaml:4: services.api.guard: Option `minMs`'],
    [`${START}  api: { calls: dbb }\n  db:`, 's.yaml:4: services.api.calls[0].service: no service is named "dbb"'],
    [`${START}  api: { calls: constructor }`, 'no service is named "constructor"'],
    [
      `${START}  a: { calls: b }\n  b: { calls: a }`,
      's.yaml:5: services.b.calls[0]: calls go round in a circle: a → b → a',
    ],
    [`${VALID}faults:\n  - kind: explode`, 's.yaml:6: faults[0].kind: must be'],
    [`${VALID}faults:\n  - kind: slow`, 's.yaml:6: faults[0]: needs exactly one of latencyMs and times'],
    [`${VALID}faults:\n  - { kind: error, share: 30 }`, 's.yaml:6: faults[0].share: must be a number from 0 to 1'],
    [`${VALID}faults:\n  - { kind: error, times: 2 }`, 's.yaml:6: faults[0].times: does not apply to error'],
    [`${VALID}faults:\n  - { kind: hang, replica: 2 }`, 's.yaml:6: faults[0].replica: must be at most 1'],
    [`${VALID}faults:\n  - { kind: hang, atMs: 1000 }`, 's.yaml:6: faults[0].atMs: is not before the end'],
    [`${VALID}strategies: [none, jiter]`, 's.yaml:5: strategies[1].like: must be'],
    [`${VALID}strategies:\n  - none\n  - none`, 's.yaml:7: strategies[1]: another is named "no retries"'],
    [
      `${VALID}strategies:\n  - { gateway: { route: a } }`,
      's.yaml:6: strategies[0].gateway: has a route but no config',
    ],
    [`${VALID}strategies:\n  - policy: { attempt: 2 }`, 's.yaml:6: strategies[0].policy.attempt: unknown key; did you'],
  ])('gets line and cause: %#', (text, expected) => {
    expect(errorOf(text)).toContain(expected)
  })

  it('asks which route of a gateway is meant', () => {
    const gateway =
      'upstreams: { u: { servers: http://a } }\nroutes: [{ path: /a, upstream: u }, { path: /b, upstream: u }]'
    const using = (how) => errorOf(`${VALID}strategies: [{ gateway: ${how} }]`, { 'g.yaml': gateway })
    expect(using('g.yaml')).toMatch(/several routes.*\/a, \/b/)
    expect(using('{ config: g.yaml, route: /c }')).toContain('no route is named "/c"')
    expect(using('{ config: g.yaml, route: /b }')).toBeUndefined()
  })
})

describe('size', () => {
  const sized = (changes) => () =>
    parseScenario({ durationMs: 1000, clients: { rate: 1000 }, services: { api: {} }, ...changes })

  it('allows 20 million requests and no more', () => {
    expect(sized({ durationMs: 20_000_000 })).not.toThrow()
    expect(sized({ durationMs: 20_000_001 })).toThrow('20,000,001 requests before any retry')
  })

  it('counts clients over all groups', () => {
    expect(sized({ clients: Array(2).fill({ rate: 1, count: 50_001 }) })).toThrow('the limit of 100,000')
  })

  it('counts surges, and calls that fan out', () => {
    const faults = Array(3).fill({ kind: 'surge', times: 100, atMs: 500 })
    expect(sized({ faults })).toThrow('500,000,500 requests')
    const layers = Array.from({ length: 60 }, (_, n) => [`s${n}`, n < 59 ? { calls: [`s${n + 1}`, `s${n + 1}`] } : {}])
    expect(sized({ services: Object.fromEntries(layers) })).toThrow('the limit is 20,000,000')
  })

  it('refuses a surge that is too steep, however brief', () => {
    expect(sized({ faults: Array(2).fill({ kind: 'surge', times: 100, atMs: 999.9 }) })).toThrow(
      '10,000,000 calls a second',
    )
  })

  it('stops a run that piles up more than it can hold', () => {
    const scenario = sized({
      clients: { rate: 0, policy: { attempts: Infinity, attemptTimeoutMs: 1, backoff: { baseMs: 0 } } },
      services: { api: { capacity: 1_000_000, replicas: 2 } },
      faults: [{ kind: 'burst', calls: 1000 }, { kind: 'hang' }],
      strategies: 'fixed',
    })()
    expect(() => simulate(scenario)).toThrow('"fixed interval" grew past the limit: it had more than 500,000 requests')
  })
})
