// The global fetch may pass through our undici interceptor on its way from createFetch. The outer client then rules.
import { scopes } from '../../scope/context.ts'
import type { Scope, Scoped } from '../../scope/scope.ts'

/** Until there is one, the global fetch is spared a scope, which would slow its every promise. */
export let interceptorExists = false

export function noteInterceptor(): void {
  interceptorExists = true
}

/** The surroundings of a request that one of our clients is sending. */
export class InRequest implements Scoped {
  readonly #attempt: Scoped

  constructor(attempt: Scoped) {
    this.#attempt = attempt
  }

  get scope(): Scope {
    return this.#attempt.scope
  }
}

export function isInRequest(): boolean {
  const store = scopes.getStore()
  return store instanceof InRequest && !store.scope.closed
}
