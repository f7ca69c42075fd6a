import { execFile, spawnSync } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { expect, onTestFinished, test } from 'vitest'
import { gatewayTo } from '../support/gateway.ts'
import { isInstalled, launch, onFreePort, terminate } from '../support/programs.ts'
import { until } from '../support/waiting.ts'
import { CASES } from './cases.ts'
import * as js from './peer.ts'

const PYTHON = '/usr/bin/python3'
const PEER = join(import.meta.dirname, 'peer.py')
const hasGrpcio = isInstalled(
  spawnSync(PYTHON, ['-c', 'import grpc']).status === 0 ? PYTHON : undefined,
  "Python's grpcio",
  'apt install python3-grpcio',
)

const python = {
  serve: () =>
    onFreePort(async (port) => {
      const child = await launch(PYTHON, [PEER, 'serve', String(port)], /listening/)
      onTestFinished(() => terminate(child))
      return port
    }),
  async runAll(address, calls) {
    const running = promisify(execFile)(PYTHON, [PEER, address])
    running.child.stdin.end(JSON.stringify(calls))
    return JSON.parse((await running).stdout)
  },
}

const peers = { 'grpc-js': js, ...(hasGrpcio && { grpcio: python }) }
const pairs = Object.keys(peers).flatMap((client) => Object.keys(peers).map((server) => [client, server]))

test.each(pairs)("gRPC's interoperability cases pass from %s, through the gateway, to %s", async (client, server) => {
  const gateway = await gatewayTo(`http://127.0.0.1:${await peers[server].serve()}`, {
    upstream: { protocol: 'http2' },
  })
  const cases = Object.entries(CASES)
  const calls = cases.map(([, [call]]) => call)
  const results = await peers[client].runAll(new URL(gateway.url).host, calls)
  for (const [index, [name, [, expected]]] of cases.entries()) expect.soft(results[index], name).toMatchObject(expected)
  await until(() => expect([gateway.upstream().active, gateway.snapshot().replayBytes]).toEqual([0, 0]))
})
