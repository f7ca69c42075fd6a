import { ConfigError, type ConfigProblem, formatPlace, MAX_PROBLEMS } from '../error.ts'

/** One inherited line fails again in every location, so repeats are bounded too. */
const MAX_FAILURES = 5000

/** Whatever keeps a file from running. Reading goes on past each, so that one run lists them all. */
export class Blockers {
  readonly #found = new Map<string, ConfigProblem>()
  #failures = 0

  add(problem: ConfigProblem): void {
    this.#found.set(`${formatPlace(problem)} ${problem.message}`, problem)
    if (this.#found.size > MAX_PROBLEMS || ++this.#failures > MAX_FAILURES) this.stop()
  }

  /** What `step` gives, or nothing if it fails. */
  attempt<T>(step: () => T): T | undefined {
    try {
      return step()
    } catch (error) {
      if (!(error instanceof ConfigError)) throw error
      for (const problem of error.problems) this.add(problem)
      return undefined
    }
  }

  /** What `step` gives for each item that it does not fail on. */
  each<Item, T>(items: readonly Item[], step: (item: Item) => T | T[]): T[] {
    return items.flatMap((item) => this.attempt(() => step(item)) ?? [])
  }

  /** What the last step gives, unless it or an earlier one has failed. */
  finish<T>(step: () => T): T {
    const result = this.attempt(step)
    return this.#found.size > 0 ? this.stop() : (result as T)
  }

  stop(): never {
    const inOrder = (a: ConfigProblem, b: ConfigProblem) =>
      a.file.localeCompare(b.file) || (a.line ?? 0) - (b.line ?? 0)
    throw new ConfigError([...this.#found.values()].sort(inOrder))
  }
}
