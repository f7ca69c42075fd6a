import { Buffer } from 'node:buffer'

export type Collected = { whole: Uint8Array } | { whole?: undefined; stream: AsyncIterableIterator<Uint8Array> }

/** Reads a body into memory. One that goes on after passing `maxBytes` comes back as a stream, from its start. */
export async function collect(body: AsyncIterable<Uint8Array> | null, maxBytes: number): Promise<Collected> {
  const chunks: Uint8Array[] = []
  const source = body?.[Symbol.asyncIterator]()
  let size = 0
  while (source) {
    const next = await source.next()
    if (next.done) break
    chunks.push(next.value)
    if (size > maxBytes) return { stream: resume(chunks.reverse(), source) }
    size += next.value.length
  }
  return { whole: Buffer.concat(chunks) }
}

// Not a generator, whose `return` would not reach the source before the first `next`.
function resume(reversed: Uint8Array[], source: AsyncIterator<Uint8Array>): AsyncIterableIterator<Uint8Array> {
  return {
    async next() {
      const value = reversed.pop()
      return value ? { value } : source.next()
    },
    return: async () => (await source.return?.()) ?? { done: true, value: undefined },
    [Symbol.asyncIterator]() {
      return this
    },
  }
}
