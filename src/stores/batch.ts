export interface BatchLimits {
  /** Batches under way at once. Whatever comes meanwhile waits, and so makes the next one larger. */
  inFlight: number
  items: number
}

interface Queued<Item, Answer> {
  item: Item
  resolve(answer: Answer): void
  reject(error: unknown): void
}

/** A batch takes no more items once their values are this long together. */
const MAX_CHARACTERS = 1024 * 1024
/** A connection that has gone dead without closing must not hold up the batches behind it for long. */
const PATIENCE_MS = 2000

/** Returns a function for one item. The items of one moment go to `send` together, which answers them in order. */
export function batched<Item extends { id: string; value?: string }, Answer>(
  limits: BatchLimits,
  send: (items: Item[]) => Promise<Answer[]>,
): (item: Item) => Promise<Answer> {
  const waiting: Queued<Item, Answer>[] = []
  const underWay = new Set<Queued<Item, Answer>[]>()
  let scheduled = false

  function schedule() {
    if (scheduled || waiting.length === 0 || underWay.size >= limits.inFlight) return
    scheduled = true
    setImmediate(() => {
      scheduled = false
      while (waiting.length > 0 && underWay.size < limits.inFlight) dispatch(nextBatch())
    })
  }

  function nextBatch() {
    let count = 0
    for (let size = 0; count < Math.min(waiting.length, limits.items) && size < MAX_CHARACTERS; count++) {
      size += waiting[count]?.item.value?.length ?? 0
    }
    return waiting.splice(0, count)
  }

  async function dispatch(batch: Queued<Item, Answer>[]) {
    const makeRoom = () => underWay.delete(batch) && schedule()
    const impatience = setTimeout(makeRoom, PATIENCE_MS).unref()
    underWay.add(batch)
    try {
      const answers = await send(batch.map(({ item }) => item))
      for (const [index, { resolve }] of batch.entries()) resolve(answers[index] as Answer)
    } catch (error) {
      for (const { reject } of batch) reject(error)
    }
    clearTimeout(impatience)
    makeRoom()
  }

  return (item) =>
    new Promise((resolve, reject) => {
      waiting.push({ item, resolve, reject })
      schedule()
    })
}
