// Memory for large bodies that is used again. Left to the garbage collector, it brings on one full collection after another.

/** A body this small leaves in one write with its head. */
export const JOINED_BYTES = 2048
/** Below this, a buffer of its own costs less. */
const MIN_LENT_BYTES = 8 * 1024
const SPARE_MS = 10_000

/** By size, which is a power of two. */
const spare = new Map<number, Buffer[]>()
const lent = new WeakMap<Buffer, Buffer>()

/** At least `bytes` long. It may still hold another request's bytes. */
export function takeBlock(bytes: number): Buffer {
  const size = 2 ** Math.ceil(Math.log2(bytes))
  return spare.get(size)?.pop() ?? Buffer.allocUnsafeSlow(size)
}

/** Nothing may still hold any part of it, not even a socket with a write pending. */
export function spareBlock(block: Buffer): void {
  if (spare.size === 0) setTimeout(() => spare.clear(), SPARE_MS).unref()
  if (!spare.get(block.length)?.push(block)) spare.set(block.length, [block])
}

/** A chunk to fill, which has one owner at a time. The last should `giveBack` it, but need not. */
export function borrow(bytes: number): Buffer {
  if (bytes < MIN_LENT_BYTES) return Buffer.allocUnsafe(bytes)
  const block = takeBlock(bytes)
  const chunk = block.subarray(0, bytes)
  lent.set(chunk, block)
  return chunk
}

/** A callback for a write of `chunk`, if that was borrowed. A write that fails or is cut may not have let go of it. */
export function giveBack(chunk: Buffer, socket: { readonly destroyed: boolean }) {
  const block = chunk.length >= MIN_LENT_BYTES && lent.get(chunk)
  if (!block) return undefined
  return (error?: Error | null) => {
    if (!error && !socket.destroyed && lent.delete(chunk)) spareBlock(block)
  }
}
