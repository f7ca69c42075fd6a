// The browser build swaps this file for platform.browser.ts.
import { Readable } from 'node:stream'

export const wasRead = (body: object): boolean => Readable.isDisturbed(body as never)
