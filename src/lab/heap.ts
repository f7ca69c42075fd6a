export interface Scheduled {
  dueAt: number
  /** Breaks ties, so that equal times run in the order they were set. */
  order: number
  /** -1 while outside the heap. */
  heapIndex: number
}

const before = (a: Scheduled, b: Scheduled) => a.dueAt < b.dueAt || (a.dueAt === b.dueAt && a.order < b.order)

/** Earliest first. Items know their own index, so any can be removed in logarithmic time. */
export class Heap<T extends Scheduled> {
  readonly #items: T[] = []
  // The array keeps its length: emptying it would free its storage, and the next call would allocate it again.
  #size = 0
  #added = 0

  get first(): T | undefined {
    return this.#items[0]
  }

  add(item: T): void {
    item.order = this.#added++
    item.heapIndex = this.#size++
    this.#items[item.heapIndex] = item
    if (this.#size > 1) this.#settle(item, item.heapIndex)
  }

  remove(item: T): void {
    const index = item.heapIndex
    if (index < 0) return
    const last = this.#items[--this.#size] as T
    this.#items[this.#size] = undefined as never
    item.heapIndex = -1
    if (last !== item) this.#settle(last, index)
  }

  /** Moves the hole at `index` up or down to where `item` belongs. */
  #settle(item: T, index: number): void {
    const items = this.#items
    let hole = index
    while (hole > 0 && before(item, items[(hole - 1) >> 1] as T)) hole = this.#fill(hole, (hole - 1) >> 1)
    for (let child = 2 * hole + 1; child < this.#size; child = 2 * hole + 1) {
      if (child + 1 < this.#size && before(items[child + 1] as T, items[child] as T)) child++
      if (!before(items[child] as T, item)) break
      hole = this.#fill(hole, child)
    }
    items[hole] = item
    item.heapIndex = hole
  }

  #fill(hole: number, from: number): number {
    const item = this.#items[from] as T
    this.#items[hole] = item
    item.heapIndex = hole
    return from
  }
}
