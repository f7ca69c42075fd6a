// What Node, Bun, Deno and Workers offer. The browser build swaps this file for platform.browser.ts.
import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks'
import { channel } from 'node:diagnostics_channel'

export interface Storage<T> {
  getStore(): T | undefined
  run<A extends unknown[], R>(store: T | undefined, callback: (...args: A) => R, ...args: A): R
}

/** The caller's whole async context, other libraries' stores included. */
export interface AsyncContext {
  /** At once, or on Workers as soon as the request that captured it can run. */
  runInAsyncScope(callback: () => void): void
}

export interface EventChannel {
  readonly hasSubscribers: boolean
  publish(event: unknown): void
}

// A process may load both the ESM and the CommonJS build. Change the version whenever `Scope` changes its methods.
const STORAGE = Symbol.for('stormless 0.2 scopes')

export function createStorage<T>(): Storage<T> {
  const shared = globalThis as { [STORAGE]?: Storage<T> }
  shared[STORAGE] ??= new AsyncLocalStorage<T | undefined>()
  return shared[STORAGE]
}

const isOnWorkers = globalThis.navigator?.userAgent === 'Cloudflare-Workers'

/** On Workers one request cannot enter another's context. It can resolve a promise, which continues in that context. */
function captureRequest(): AsyncContext {
  const pending: (() => void)[] = []
  let wake: () => void
  async function listen() {
    await new Promise<void>((resolve) => (wake = resolve))
    listen()
    for (const callback of pending.splice(0)) callback()
  }
  listen()
  return {
    runInAsyncScope(callback) {
      pending.push(callback)
      wake()
    },
  }
}

export const storageFollowsAwait: boolean = true
export const captureContext = (): AsyncContext => (isOnWorkers ? captureRequest() : new AsyncResource('stormless'))
export const eventChannel: EventChannel = channel('stormless')
export const randomId = (): string => crypto.randomUUID()
