import { channel } from 'node:diagnostics_channel'
import { checkOptions, FUNCTION } from '../base/check.ts'
import { type Listener, notify, type PolicyEvent } from '../engine/events.ts'

// Node forgets a channel, subscribers and all, once nothing refers to it.
const events = channel('stormless')

/**
 * Hears the events of every policy in the process, until the returned function is called. Node turns an error thrown by
 * a direct subscriber of the channel into an uncaught exception; one thrown by this listener is dropped.
 *
 * @example
 * const stop = subscribe((event) => event.type === 'breaker' && page(`${event.name} is ${event.state}`))
 */
export function subscribe(listener: Listener): () => void {
  checkOptions({ listener }, { listener: FUNCTION })
  const hear = (event: unknown) => notify(listener, event as PolicyEvent)
  events.subscribe(hear)
  return () => void events.unsubscribe(hear)
}
