import type { AsyncContext, EventChannel, Storage } from './platform.ts'

export const storageFollowsAwait: boolean = false

/** Browsers have no async context, so a store lasts only until the first `await`. */
export function createStorage<T>(): Storage<T> {
  let current: T | undefined
  return {
    getStore: () => current,
    run(store, callback, ...args) {
      const outer = current
      current = store
      try {
        return callback(...args)
      } finally {
        current = outer
      }
    },
  }
}

export const captureContext = (): AsyncContext => ({ runInAsyncScope: (callback) => callback() })
export const eventChannel: EventChannel = { hasSubscribers: false, publish() {} }

// `crypto.randomUUID` exists only on HTTPS pages.
export const randomId = (): string => crypto.getRandomValues(new Uint32Array(4)).join('-')
