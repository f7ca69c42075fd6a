// What Node, Bun and Deno offer. The browser build swaps this file for platform.browser.ts.
import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks'
import { channel } from 'node:diagnostics_channel'

export interface Storage<T> {
  getStore(): T | undefined
  run<A extends unknown[], R>(store: T | undefined, callback: (...args: A) => R, ...args: A): R
}

/** The caller's whole async context, other libraries' stores included. */
export interface AsyncContext {
  runInAsyncScope<R>(callback: () => R): R
}

export interface EventChannel {
  readonly hasSubscribers: boolean
  publish(event: unknown): void
}

export const storageFollowsAwait: boolean = true
export const createStorage = <T>(): Storage<T> => new AsyncLocalStorage<T | undefined>()
export const captureContext = (): AsyncContext => new AsyncResource('stormless')
export const eventChannel: EventChannel = channel('stormless')
export const randomId = (): string => crypto.randomUUID()
