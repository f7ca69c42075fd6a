// What createFetch, the axios adapter, the undici interceptor and the AWS plugin all keep between requests.
import { BoundedMap } from '../../base/bounded-map.ts'
import { BOOLEAN, FINITE, POSITIVE, type Rule } from '../../base/check.ts'
import { randomId } from '../../base/platform.ts'
import { Dependency, type Snapshot } from '../../engine/dependency.ts'
import {
  POLICY_RULES,
  type PolicyOptions,
  type RetryContext,
  resolveOptions,
  type Settings,
} from '../../engine/options.ts'
import type { HeaderReader } from '../../failures/retry-after.ts'
import { IDEMPOTENCY_KEY } from '../../http/headers.ts'
import { requestSafety } from '../../http/outgoing.ts'
import type { Safety } from '../../scope/verdict.ts'
import { GiveUps, type SdkAbove, sdkAbove } from './sdk-above.ts'

export interface ClientOptions extends Omit<PolicyOptions, 'onRetry'> {
  /** Awaited before each retry, within the deadline. What it does to the request's `headers` holds from then on. */
  onRetry?: (retry: RetryContext & { readonly headers: Headers }) => unknown
  /** Declares every request safe to repeat, for an API whose POSTs only read. */
  idempotent?: boolean
  /** Gives every write an `Idempotency-Key` if it has none, for an API that honours keys. */
  idempotencyKey?: boolean
  /** How much of a streamed request body is kept for a retry. Past it, the request is not retried. Default 1 MiB. */
  maxReplayBytes?: number
  /** The longest silence in a response's body. Past it, the read fails with a `TimeoutError`. Default none. */
  idleMs?: number
}

export interface ClientControls {
  /** The state of each origin's policy. */
  snapshot(): Snapshot[]
  /** Forgets every origin's budget, breaker and rate limit, as between tests. Calls under way finish as they were. */
  reset(): void
}

/** What one request may say of itself. */
export interface RequestOptions {
  /** Sends an `Idempotency-Key`, which makes a write safe to repeat if the server honours keys. `true` makes one up. */
  idempotencyKey?: boolean | string
  /** Declares the request safe to repeat, such as a POST that only reads. */
  idempotent?: boolean
}

/** What the rules need to know of a request. */
export interface RequestTraits {
  /** In upper case. */
  readonly method: string
  readonly origin: string | undefined
  readonly safety: Safety
  /** Its idempotency key, if its author chose it. */
  readonly key?: string
  /** The key to send, which may be one that we made up. */
  readonly sentKey?: string
  readonly sdk?: SdkAbove
}

export const CLIENT_RULES = {
  ...POLICY_RULES,
  idempotent: BOOLEAN,
  idempotencyKey: BOOLEAN,
  maxReplayBytes: FINITE,
  idleMs: POSITIVE,
} satisfies Record<keyof ClientOptions, Rule>

export class HttpClient {
  readonly settings: Settings
  readonly maxReplayBytes: number
  readonly idleMs: number | undefined
  readonly giveUps = new GiveUps()
  readonly #options: ClientOptions
  readonly #origins = new BoundedMap<Dependency>((each) => each.isInUse)

  constructor(options: ClientOptions, rules: Record<string, Rule> = CLIENT_RULES) {
    this.settings = resolveOptions(options as PolicyOptions, rules)
    this.maxReplayBytes = options.maxReplayBytes ?? 1 << 20
    this.idleMs = options.idleMs
    this.#options = { ...options }
  }

  get controls(): ClientControls {
    return {
      snapshot: () => Array.from(this.#origins.values(), (each) => each.snapshot()),
      reset: () => {
        this.#origins.clear()
        this.giveUps.clear()
      },
    }
  }

  dependencyOf(origin = 'default'): Dependency {
    return this.#origins.remember(
      origin,
      () => new Dependency({ ...this.settings, name: this.#options.name ?? origin }),
    )
  }

  describe(verb: string, origin: string | undefined, header: HeaderReader, own: RequestOptions): RequestTraits {
    const { idempotencyKey = this.#options.idempotencyKey ?? false, idempotent = this.#options.idempotent ?? false } =
      own
    if (typeof idempotent !== 'boolean') throw new TypeError('`idempotent` must be true or false')
    if (typeof idempotencyKey !== 'boolean' && !(typeof idempotencyKey === 'string' && idempotencyKey.trim())) {
      throw new TypeError('`idempotencyKey` must be true, false or a non-empty string')
    }
    const method = verb.toUpperCase()
    const key = typeof idempotencyKey === 'string' ? idempotencyKey : header(IDEMPOTENCY_KEY) || undefined
    const safety = requestSafety(method, !!(key || idempotencyKey), idempotent)
    const sentKey = key ?? (safety === 'keyed' ? randomId() : undefined)
    return { method, origin, safety, key, sentKey, sdk: sdkAbove(header) }
  }
}
