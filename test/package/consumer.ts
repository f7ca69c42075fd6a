// Must compile, declaration files included, with nothing installed but the package and Node's types.
import { createFetch, policy } from 'stormless'
import * as log from 'stormless/log'
import { guard, idempotency } from 'stormless/node'
import { memoryStore } from 'stormless/stores'
import { VirtualClock } from 'stormless/testing'

export const total: Promise<number> = policy({ clock: new VirtualClock() }).retry(({ attempt }) => attempt)
export const dropIn: typeof fetch = createFetch()
export const middleware = [guard(), idempotency({ store: memoryStore(), scope: () => 'tenant' }), log]
// @ts-expect-error A misspelt option is caught.
policy({ retries: 3 })
