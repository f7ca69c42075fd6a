// What differs about fetch on Node, Bun and Deno. The browser build swaps this file for platform.browser.ts.
import { isReadable, Readable } from 'node:stream'

/** Whether `redirect: 'manual'` shows where a redirect leads. */
export const redirectsAreVisible: boolean = true

/** The page that requests are made from. */
export const pageUrl = (): URL | undefined => undefined

export const mayStillBeRead = (body: ReadableStream): boolean => isReadable(body as never) !== false

export const wasRead = (body: object): boolean => Readable.isDisturbed(body as never)
