import { writeFileSync } from 'node:fs'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { writeFiles } from '../../../test/support/files.ts'
import { ConfigError } from '../error.ts'
import { inspectConfig, loadConfig } from '../load.ts'
import { toYaml } from '../to-yaml.ts'
import { RULES } from './directives.ts'
import { parseNginx } from './parse.ts'

const numRuns = Number(process.env.FUZZ_RUNS ?? 1500)

const VALID = `worker_processes 2 ; events { } http { map $http_upgrade $up { default upgrade ; '' close ; }
  limit_req_zone $binary_remote_addr zone=z:1m rate=5r/s ; set_real_ip_from ::1 ; error_page 502 /50x.html ;
  upstream u { server a:1 weight=2 ; server b backup ; }
  server { listen 80 default_server ; listen [::]:80 ; server_name a.test *.b.test ; add_header A $host always ;
    location /a/ { proxy_pass http://u/b/ ; proxy_next_upstream error http_503 ; proxy_read_timeout 5s ;
      proxy_set_header Connection $up ; proxy_redirect http://u/ /a/ ; client_max_body_size 1k ; }
    location ~ ^/r/ { rewrite ^/r/(.*) /$1?a=b break ; proxy_pass https://c:8 ; }
    location ~ ^/g/(?<id>.+) { proxy_pass http://u/$id ; add_header B $1 ; }
    location ~* x { proxy_pass http://u/x$is_args$args ; }
    location /i { set $to u ; if ( $args ~ a ) { add_header C d ; } if ($host != a) { return 204 ; } expires -1h ;
      allow 10.0.0.0/8 ; deny all ; limit_req zone=z burst=2 delay=1 ; charset utf-8 ; proxy_pass http://$to ; }
    location /.well-known/ { root /w ; }
    location = /h { return 200 ok ; } }
  server { listen 80 ; server_name .c.test ; return 301 https://$host$request_uri ; } }`.split(/\s+/)

const AWKWARD = [
  ...'{};"\'\\#$(*~=/?%é😀\n',
  '""',
  '${',
  '$(',
  '$1',
  '0',
  '-1',
  '9'.repeat(400),
  '__proto__',
  'constructor',
]
const word = fc.oneof(
  fc.constantFrom(...VALID),
  fc.constantFrom(...AWKWARD),
  fc.constantFrom(...RULES.keys()),
  fc.string(),
)
const edit = fc.tuple(
  fc.nat(VALID.length - 1),
  fc.constantFrom('replace', 'insert', 'append', 'append', 'remove'),
  word,
)
const mutant = fc.array(edit, { minLength: 1, maxLength: 3 }).map((edits) => {
  const words = [...VALID]
  for (const [at, how, text] of edits) {
    words[at] = { replace: text, insert: `${text} ${words[at]}`, append: words[at] + text, remove: '' }[how]
  }
  return words.join(' ')
})

test('any input gives a clear error, or a configuration that its printed YAML reproduces', () => {
  const file = writeFiles({ 'nginx.conf': '' })
  const noise = fc.oneof(
    fc.string({ unit: 'binary' }),
    fc.array(word).map((words) => words.join(' ')),
  )
  const outcomes = { accepted: 0, refused: 0 }
  const property = fc.property(fc.oneof({ arbitrary: mutant, weight: 4 }, noise), (text) => {
    writeFileSync(file, text)
    let inspection: ReturnType<typeof inspectConfig>
    try {
      inspection = inspectConfig(file)
    } catch (error) {
      if (!(error instanceof ConfigError)) throw error
      expect(error.message).toMatch(/^\S+nginx\.conf(:\d+)?: \S/)
      outcomes.refused++
      return
    }
    writeFileSync(`${file}.yaml`, toYaml(inspection.input))
    expect(loadConfig(`${file}.yaml`, { env: {} })).toEqual(inspection.config)
    outcomes.accepted++
  })
  fc.assert(property, { seed: 6, numRuns })
  expect(Math.min(outcomes.accepted, outcomes.refused)).toBeGreaterThan(numRuns / 30)
})

test('quoted words come back as they were written', () => {
  const property = fc.property(fc.array(fc.string({ unit: 'binary' })), (args) => {
    const quoted = args.map((arg) => `"${arg.replace(/["\\]/g, '\\$&')}"`)
    expect(parseNginx(`a ${quoted.join(' ')};`, 'f')).toMatchObject([{ name: 'a', args }])
  })
  fc.assert(property, { seed: 6, numRuns: 300 })
})
