const MAX_ENTRIES = 1000

/** Forgets the least recently used entries that are not needed, so that names from outside cannot fill memory. */
export class BoundedMap<V> extends Map<string, V> {
  readonly #isNeeded: (value: V) => boolean
  #sweepAt = MAX_ENTRIES

  constructor(isNeeded: (value: V) => boolean = () => false) {
    super()
    this.#isNeeded = isNeeded
  }

  /** Gets or makes an entry. */
  remember(key: string, create: () => V): V {
    const value = this.get(key) ?? create()
    // Order matters only once a sweep is near.
    if (this.size >= MAX_ENTRIES / 2) this.delete(key)
    if (this.size >= this.#sweepAt) this.#sweep()
    this.set(key, value)
    return value
  }

  #sweep(): void {
    for (const [key, value] of this) {
      if (this.size < MAX_ENTRIES) break
      if (!this.#isNeeded(value)) this.delete(key)
    }
    // However many are needed, the sweeps then cost a constant for each entry.
    this.#sweepAt = this.size < MAX_ENTRIES ? MAX_ENTRIES : 2 * this.size
  }
}
