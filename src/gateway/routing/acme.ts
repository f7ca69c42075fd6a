import { readFile, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { ACME_PATH } from '../../config/path.ts'
import { NO_TOKEN, READ_ONLY } from '../problem.ts'
import type { Inbound } from '../server/inbound.ts'
import type { Reply } from '../server/reply.ts'

/** RFC 8555 allows only base64url, which has no dot or slash to leave the directory with. */
const TOKEN = /^[\w-]+$/
/** A real one has about 90. */
const MAX_TOKEN_BYTES = 4096

/** Answers a certificate authority's HTTP challenge from the directory that an ACME client writes to. */
export async function serveToken(directory: string, { method, path }: Inbound, reply: Reply): Promise<void> {
  if (method !== 'GET' && method !== 'HEAD') return reply.fail(READ_ONLY)
  const token = path.startsWith(ACME_PATH) ? path.slice(ACME_PATH.length) : ''
  const body = TOKEN.test(token) && (await readToken(join(directory, token)).catch(() => undefined))
  if (body) reply.send(200, ['content-type', 'text/plain'], body)
  else reply.fail(NO_TOKEN)
}

async function readToken(file: string): Promise<Buffer | undefined> {
  const found = await stat(file)
  return found.isFile() && found.size <= MAX_TOKEN_BYTES ? readFile(file) : undefined
}
