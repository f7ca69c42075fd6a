import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'
import { writeFiles } from '../support/files.ts'
import { isInstalled, launch, onFreePort, terminate } from '../support/programs.ts'
import { observe, startUpstream } from './harness.ts'

const DEFAULT_SITE = '/etc/nginx/sites-enabled/default'
const installed = isInstalled([DEFAULT_SITE].find(existsSync), "Debian's nginx", 'apt install nginx')

test.skipIf(!installed)(
  "Debian's stock nginx.conf runs, with a proxy site beside its default one",
  async ({ onTestFinished }) => {
    const upstream = await startUpstream('a')
    onTestFinished(upstream.stop)
    const folder = dirname(writeFiles({ 'nginx.conf': '', 'sites-enabled/api': '' }))
    for (const name of ['mime.types', 'proxy_params']) cpSync(join('/etc/nginx', name), join(folder, name))
    const copy = (name: string, change: (text: string) => string) =>
      writeFileSync(join(folder, name), change(readFileSync(join('/etc/nginx', name), 'utf8')))

    const gateway = await onFreePort(async (port) => {
      // Only paths and addresses change, and the number of processes, which would follow the machine's cores.
      copy('nginx.conf', (text) =>
        text.replace(/\/etc\/nginx\/(?!modules)/g, `${folder}/`).replace('processes auto', 'processes 2'),
      )
      copy('sites-enabled/default', (text) =>
        text.replace('listen 80 ', `listen 127.0.0.1:${port} `).replace('listen [::]:80 ', 'listen 127.0.0.1:0 '),
      )
      const site = `upstream app { server ${upstream.closedAddress}; server ${upstream.address}; }
      server { listen 127.0.0.1:${port}; server_name api.test; location /v1/ { include proxy_params; proxy_pass http://app/; } }`
      writeFileSync(join(folder, 'sites-enabled/api'), site)
      const command = ['--import', 'tsx', 'src/cli.ts', 'gateway', join(folder, 'nginx.conf')]
      return { port, child: await launch(process.execPath, command, /listening/i) }
    })
    onTestFinished(() => terminate(gateway.child, 'SIGTERM'))

    expect(await observe(gateway.port, { path: '/v1/orders', headers: { host: 'api.test' } })).toMatchObject({
      status: 200,
      body: { url: '/orders', headers: { 'x-real-ip': '127.0.0.1', 'x-forwarded-proto': 'http' } },
    })
    expect(await observe(gateway.port, { path: '/v1/orders' })).toMatchObject({ status: 404 })
  },
)
