// The service of test/fixtures/echo.proto, on loopback.
import { join } from 'node:path'
import { promisify } from 'node:util'
import grpc from '@grpc/grpc-js'
import { loadSync } from '@grpc/proto-loader'

const PROTO = join(import.meta.dirname, '../../test/fixtures/echo.proto')
export const { Echo } = grpc.loadPackageDefinition(loadSync(PROTO)).test

export const INSECURE = grpc.credentials.createInsecure()
/** Each client has a connection of its own. */
export const CHANNEL_OPTIONS = { 'grpc.enable_http_proxy': 0, 'grpc.use_local_subchannel_pool': 1 }

export async function serveReads(Read, interceptors, port = 0) {
  const server = new grpc.Server({ interceptors })
  server.addService(Echo.service, { Read })
  const bind = promisify(server.bindAsync).bind(server)
  return { server, port: await bind(`127.0.0.1:${port}`, grpc.ServerCredentials.createInsecure()) }
}
