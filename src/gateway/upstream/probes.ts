import type { UpstreamConfig } from '../../config/types.ts'
import { Connection } from './connection.ts'
import type { Endpoint } from './endpoint.ts'
import type { HealthPlan, HealthProbe } from './health.ts'

const noop = () => {}

export const healthPlanOf = ({ health }: UpstreamConfig): HealthPlan<Endpoint> =>
  health ? { probe: httpProbe(health.path), intervalMs: health.intervalMs } : { probe: connectProbe }

/** On a new connection, since a server that is shutting down still answers on those that it has. */
const httpProbe =
  (path: string): HealthProbe<Endpoint> =>
  (endpoint, answer) => {
    const connection = new Connection({ dial: endpoint.dial.bind(endpoint), onIdle: noop, onDropped: noop })
    let isWell = false
    connection.isLast = true
    connection.send(
      { method: 'GET', path, headers: ['host', endpoint.host, 'user-agent', 'stormless-health'] },
      {
        onConnect: noop,
        onUpgrade: noop,
        onHead({ status }) {
          isWell = status < 400
        },
        onData: () => true,
        onComplete: () => answer(isWell),
        onError: () => answer(false),
      },
    )
    return () => connection.destroy()
  }

/** With no path to ask for, any request that the gateway made up might do harm. */
const connectProbe: HealthProbe<Endpoint> = (endpoint, answer) => {
  const socket = endpoint.dial({ buffer: Buffer.alloc(1), callback: () => false }, () => answer(true))
  socket.on('error', () => answer(false))
  return () => socket.destroy()
}
