import { expect, onTestFinished, test } from 'vitest'
import { loadConfig } from '../../src/config/load.ts'
import { startGateway } from '../../src/gateway/gateway.ts'
import { writeFiles } from '../support/files.ts'
import { serve } from '../support/http.ts'
import { hasNginx, startNginx } from '../support/nginx.ts'

test.runIf(hasNginx()).each(['on', 'off'])('$http_api_key with underscores_in_headers %s', async (flag) => {
  const upstream = await serve((req, res) => res.end(req.headers.key ?? 'none'))
  const site = (port) => `server {
    listen 127.0.0.1:${port};
    underscores_in_headers ${flag};
    location / { proxy_pass ${upstream.url}; proxy_set_header Key $http_api_key; }
  }`
  const nginx = await startNginx(site)
  onTestFinished(nginx.stop)
  const gateway = await startGateway(loadConfig(writeFiles({ 'nginx.conf': site(0) })))
  onTestFinished(() => gateway.close(0))

  for (const headers of [{ api_key: 'a' }, { 'api-key': 'b' }]) {
    const seen = async ({ url }) => (await fetch(url, { headers })).text()
    expect(await seen(gateway)).toBe(await seen(nginx))
  }
})
