// What differs about fetch on Node, Bun and Deno. The browser build swaps this file for platform.browser.ts.
import { isReadable } from 'node:stream'

/** Whether `redirect: 'manual'` shows where a redirect leads. */
export const redirectsAreVisible: boolean = true

/** The page that requests are made from. */
export const pageUrl = (): URL | undefined => undefined

export const mayStillBeRead = (body: ReadableStream): boolean => isReadable(body as never) !== false

/** Bun and Deno send any request again, unseen, when a connection that they reused breaks. This stops them. */
export function preventResend(init: RequestInit): void {
  if (process.versions.bun) init.keepalive = false
  if (!process.versions.deno || init.body instanceof Blob || init.body instanceof ReadableStream) return
  // Deno resends only a body that it holds in one piece, and a Blob is streamed, with its length.
  const { body } = init
  if (body instanceof URLSearchParams) {
    init.body = new Blob([`${body}`], { type: 'application/x-www-form-urlencoded;charset=UTF-8' })
  } else
    init.body = new Blob([(body ?? '') as BlobPart], {
      type: typeof body === 'string' ? 'text/plain;charset=UTF-8' : '',
    })
}
