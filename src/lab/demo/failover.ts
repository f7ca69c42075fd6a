import colors from 'picocolors'
import { parseConfig } from '../../config/load.ts'
import type { CallEvent } from '../../engine/events.ts'
import { startGateway } from '../../gateway/gateway.ts'
import { faultyServer } from '../faulty-server.ts'

const PATH = '/resilient/x'

/** Sends four calls through a gateway in front of one broken server and one sound one, and gives the lines to show. */
export async function failOver(): Promise<string[]> {
  const flaky = await faultyServer({ faults: [{ kind: 'error' }] })
  const orders = await faultyServer({ body: 'orders-v1' })
  const nameOf = (replica = '') => (replica.endsWith(`:${flaky.port}`) ? 'flaky' : 'orders-v1')
  const config = parseConfig({
    listen: 0,
    upstreams: { orders: { servers: [flaky.url, orders.url] } },
    routes: [{ path: '/resilient/', upstream: 'orders', rewrite: '/' }],
  })
  const calls: CallEvent[] = []
  const gateway = await startGateway(config, { onEvent: (event) => event.type === 'call' && calls.push(event) })
  const lines = [
    `gateway    ${gateway.url}`,
    `flaky      ${flaky.url}  ${colors.dim('always answers 503')}`,
    `orders-v1  ${orders.url}`,
    '',
  ]
  try {
    for (let call = 0; call < 4; call++) {
      const response = await fetch(gateway.url + PATH)
      const answer = colors[response.ok ? 'green' : 'red'](`${response.status} ${await response.text()}`)
      const tried = calls[call]?.history.map(({ replica, status }) => nameOf(replica) + (status ? ` (${status})` : ''))
      lines.push(`GET ${PATH}  ${answer}  ${colors.dim(`via ${tried?.join(', then ')}`)}`)
    }
    return lines
  } finally {
    await gateway.close()
    await Promise.all([flaky.close(), orders.close()])
  }
}
