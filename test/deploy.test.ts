// The files in deploy/ agree with the gateway and with each other.
import { spawnSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { parse, parseAllDocuments } from 'yaml'
import { parseConfig } from '../src/config/load.ts'
import { command } from './support/admin.ts'
import { writeFiles } from './support/files.ts'
import { ask } from './support/gateway.ts'
import { faulty } from './support/http.ts'
import { findProgram, isInstalled } from './support/programs.ts'

const read = (name) => readFileSync(`deploy/${name}`, 'utf8')
const analyze = findProgram('systemd-analyze')
/** What a stop may take beyond `drainMs`. */
const OVERRUN_MS = 7000

test.each(['gateway', 'sidecar'])(
  'the %s manifest starts a gateway, probes it, and gives it time to stop',
  async (name) => {
    const documents = parseAllDocuments(read(`kubernetes/${name}.yaml`)).map((document) => document.toJS())
    const [{ data, metadata }, { spec }] = documents
    const pod = spec.template.spec
    const { args, ports, volumeMounts, ...container } = (pod.initContainers ?? pod.containers)[0]
    const volume = pod.volumes.find(({ configMap }) => configMap?.name === metadata.name)
    const { mountPath } = volumeMounts.find((mount) => mount.name === volume.name)
    const [verb, file, ...flags] = args
    expect([verb, file]).toEqual(['gateway', `${mountPath}/gateway.yaml`])

    const input = parse(data['gateway.yaml'])
    const flag = (wanted) => (flags.includes(wanted) ? flags[flags.indexOf(wanted) + 1] : 0)
    const stopMs = Number(flag('--drain-delay-ms')) + parseConfig(input).limits.drainMs + OVERRUN_MS
    expect(pod.terminationGracePeriodSeconds * 1000).toBeGreaterThanOrEqual(stopMs)

    const upstreams = { orders: { servers: [(await faulty()).url] } }
    const gateway = await command({ ...input, upstreams }, { args: [...flags, '--listen', '0', '--admin', '0'] })
    expect((await ask(gateway)).status).toBe(200)
    for (const { httpGet } of [container.startupProbe, container.readinessProbe, container.livenessProbe]) {
      expect(`0.0.0.0:${ports.find((port) => port.name === httpGet.port).containerPort}`).toBe(flag('--admin'))
      expect((await gateway.get(httpGet.path)).status).toBe(200)
    }
  },
)

test.skipIf(!isInstalled(analyze, 'systemd', 'apt-get install systemd'))('systemd accepts the unit', () => {
  // It checks that each command exists.
  const unit = read('stormless.service').replaceAll('=stormless ', `=${process.execPath} `)
  const { status, stderr } = spawnSync(analyze, ['verify', writeFiles({ 'stormless.service': unit })], {
    encoding: 'utf8',
  })
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' })
  const { drainMs } = parseConfig({ routes: [{ path: '/', respond: 'close' }] }).limits
  expect(/^TimeoutStopSec=(\d+)$/m.exec(unit)[1] * 1000).toBeGreaterThanOrEqual(drainMs + OVERRUN_MS)
})
