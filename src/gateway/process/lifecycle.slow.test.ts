import { X509Certificate } from 'node:crypto'
import { once } from 'node:events'
import { copyFileSync, readFileSync, renameSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { connect } from 'node:tls'
import { expect, test } from 'vitest'
import { command } from '../../../test/support/admin.ts'
import { writeCertificate } from '../../../test/support/certificate.ts'
import { stormless } from '../../../test/support/cli.ts'
import { writeFiles } from '../../../test/support/files.ts'
import { ask, oneRoute } from '../../../test/support/gateway.ts'
import { faulty, serve } from '../../../test/support/http.ts'
import { scratchFolder } from '../../../test/support/programs.ts'
import { until } from '../../../test/support/waiting.ts'
import { loadConfig } from '../../config/load.ts'

const says = (gateway, start) => gateway.line(({ msg }) => msg.startsWith(start))

test('--admin gives an nginx file an admin port, and a wrong one is named', async () => {
  const file = writeFiles({ 'site.conf': 'server { listen 127.0.0.1:8080; location / { return 204; } }' })
  expect(loadConfig(file, { admin: '9901' }).admin).toEqual({ host: '127.0.0.1', port: 9901 })
  expect(() => loadConfig(file, { admin: '8080' })).toThrow('--admin: 127.0.0.1:8080 is used twice')
  expect(await stormless(['gateway', file, '--admin', 'a:b'])).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(/^--admin: /),
  })
})

test('on SIGTERM /readyz fails first, and it serves on through the delay', async () => {
  const args = ['--admin', '0', '--drain-delay-ms', '600000']
  const gateway = await command(oneRoute(await faulty()), { args })
  expect((await gateway.get('/readyz')).status).toBe(200)
  gateway.stop()
  await says(gateway, 'No longer ready')
  const statuses = [await gateway.get('/readyz'), await gateway.get('/healthz'), await ask(gateway)]
  expect(statuses.map(({ status }) => status)).toEqual([503, 200, 200])
  expect(await gateway.stop()).toEqual([1, null])
})

test('SIGQUIT drains, even when the workers get it too', async () => {
  const upstream = await serve()
  const settings = { workers: 2, route: { deadlineMs: 60_000 }, log: { access: true } }
  const gateway = await command(oneRoute(upstream, settings), { args: ['--drain-delay-ms', '10'] })
  const answer = ask(gateway)
  const [, response] = await once(upstream.server, 'request')
  const { pid } = gateway.child
  const children = process.platform === 'linux' ? readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8') : ''
  const closed = once(gateway.child, 'close')
  for (const each of [pid, ...(children.match(/\d+/g) ?? [])]) process.kill(Number(each), 'SIGQUIT')
  await says(gateway, 'Draining')
  response.end('whole')
  expect([(await answer).text, await closed]).toEqual(['whole', [0, null]])
})

test('a renewed certificate is served with no signal, and the metrics tell of it and of failed reloads', async () => {
  const [old, renewed] = [2, 90].map((days) => {
    const folder = scratchFolder('certificate')
    const files = writeCertificate(folder, 'site.test', ['-days', `${days}`])
    return { folder, ...files, validTo: new X509Certificate(readFileSync(files.cert)).validTo }
  })
  // As in a Kubernetes Secret, one link leads to both files.
  const live = join(scratchFolder('live'), 'data')
  symlinkSync(old.folder, live)
  const tls = { cert: join(live, 'site.test.pem'), key: join(live, 'site.test.key') }
  const config = oneRoute(await faulty(), { listen: { address: 0, tls }, admin: 0, workers: 2 })
  const gateway = await command(config)
  async function expectServed({ validTo }, reloadWorked) {
    await until(async () => {
      const { sum } = await gateway.scrape()
      expect(sum('stormless_certificate_expiry_timestamp_seconds', tls.cert)).toBe(Date.parse(validTo) / 1000)
      expect(sum('stormless_last_reload_successful')).toBe(reloadWorked)
    })
    const socket = connect({ host: '127.0.0.1', port: Number(new URL(gateway.url).port), rejectUnauthorized: false })
    await once(socket, 'secureConnect')
    expect(socket.getPeerCertificate().valid_to).toBe(validTo)
    socket.destroy()
  }
  await expectServed(old, 1)

  copyFileSync(renewed.cert, old.cert)
  await says(gateway, 'Not renewed')
  await expectServed(old, 0)

  // An edit of the configuration that is under way must not be picked up with it.
  writeFileSync(gateway.file, '{')
  symlinkSync(renewed.folder, `${live}.new`)
  renameSync(`${live}.new`, live)
  await expectServed(renewed, 1)

  gateway.child.kill('SIGHUP')
  await expectServed(renewed, 0)
  expect((await gateway.status()).reloadError).toContain('gateway.json')
  writeFileSync(gateway.file, JSON.stringify(config))
  gateway.child.kill('SIGHUP')
  await expectServed(renewed, 1)
})
