// What Node tells of its fetch. The browser build swaps this file for platform.browser.ts.
import { subscribe } from 'node:diagnostics_channel'

// A reset during the TLS handshake looks like one after the request was written. Only undici knows which it was.
const connectErrors = new WeakSet<object>()
subscribe('undici:client:connectError', (message) => connectErrors.add(Object((message as { error: unknown }).error)))

/** Whether this error ended a connection before any request could be written to it. */
export const failedToConnect = (error: object): boolean => connectErrors.has(error)
