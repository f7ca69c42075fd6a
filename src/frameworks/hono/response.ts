import type { Context } from 'hono'

export function replaceResponse(c: Context, response: Response): void {
  // Cleared first, or Hono would copy the old response's headers onto the new one.
  c.res = undefined
  c.res = response
}
