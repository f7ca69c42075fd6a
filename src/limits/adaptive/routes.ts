/** Past this many, all are forgotten: paths can be made up without end. */
const MAX_ROUTES = 1000
const MAX_LENGTH = 200
/** A route needs this many quick answers in a row, and as many again for each request that it has in flight. */
const PROOFS = 2
const MAX_PROOFS = 100

/** Whether the requests to one path go round the bottleneck, as health checks and cached pages do. */
class PathRecord {
  #pending = 0
  #skippedInRow = 0

  /** Requests in flight count against it, so a route that joins the line is stopped before its slow answers come. */
  get skipsLine(): boolean {
    return this.#skippedInRow >= PROOFS * (this.#pending + 1)
  }

  begin(): void {
    this.#pending++
  }

  end(skipped: boolean): void {
    this.#pending--
    this.#skippedInRow = skipped ? Math.min(this.#skippedInRow + 1, MAX_PROOFS) : 0
  }
}

export class Routes {
  readonly #known = new Map<string, PathRecord>()

  /** Paths that differ only in their query, or in segments with digits, are one route. */
  of(path = ''): PathRecord {
    const segments = (path.slice(0, MAX_LENGTH).split('?')[0] as string).split('/')
    const name = segments.map((segment) => (/\d/.test(segment) ? '*' : segment)).join('/')
    if (this.#known.size > MAX_ROUTES) this.#known.clear()
    const route = this.#known.get(name) ?? new PathRecord()
    this.#known.set(name, route)
    return route
  }
}
