import { Buffer } from 'node:buffer'
import { BOOLEAN, checkOptions, FUNCTION, type Rule } from '../base/check.ts'
import { requestSafety } from '../http/outgoing.ts'
import { inAcceptedEncoding } from './encoding.ts'
import { KeyedRequest } from './keyed-request.ts'
import { admit, type KeyedWork, type UnknownOutcome } from './machine.ts'
import { BYTES, KEY_RULES, type KeyOptions, type KeySettings, keySettings } from './options.ts'
import { digest } from './record.ts'
import { problem, replay, type SettledResponse, settledResult, type WholeResponse } from './reply.ts'

type Awaitable<T> = T | Promise<T>

export interface IdempotencyOptions<Request> extends KeyOptions {
  /** Who is calling: a stable identity such as an account id, not a token. Each has keys of its own. */
  scope: 'single-tenant' | ((request: Request) => Awaitable<string | number | bigint>)
  /** Answers 400 to a write without a key. Always on with `transaction`. */
  required?: boolean
  /** A keyed request with a larger body gets 413. Default 1 MiB. */
  maxRequestBytes?: number
  /**
   * Asked when a retry meets an unknown outcome. Return the response if the work happened, `'rerun'` if it did not, or
   * nothing if that is still unknown.
   */
  reconcile?(outcome: UnknownOutcome, request: Request): Awaitable<SettledResponse | 'rerun' | undefined>
}

/** What an adapter reads from its framework's request. */
export interface RequestFacts {
  method: string
  /** Path and query. */
  url: string
  keyHeader: string | undefined
  contentType: string | undefined
  acceptEncoding: string | undefined
  /** Anything else that must be the same in a retry. */
  alsoSame?: unknown
  /** The body, or undefined if it is larger than `maxBytes`. */
  readBody(maxBytes: number): Awaitable<Uint8Array | string | undefined>
}

const RULES = {
  ...KEY_RULES,
  scope: ["a function or 'single-tenant'", (scope) => typeof scope === 'function' || scope === 'single-tenant'],
  required: BOOLEAN,
  maxRequestBytes: BYTES,
  reconcile: FUNCTION,
} satisfies Record<keyof IdempotencyOptions<never>, Rule>

/** The HTTP side of idempotency keys, with no framework in it. */
export class KeyChecker<Request> {
  readonly #options: IdempotencyOptions<Request>
  readonly settings: KeySettings

  constructor(options: IdempotencyOptions<Request>) {
    checkOptions(options, RULES)
    if (!options.scope) {
      throw new TypeError(
        "Option `scope` is required, so that one user never gets another's response: " +
          "pass (req) => req.user.id, or 'single-tenant' if all callers are one",
      )
    }
    this.#options = options
    this.settings = keySettings(options)
  }

  appliesTo(method: string, keyHeader: string | undefined): boolean {
    const wanted = keyHeader !== undefined || this.#options.required || this.settings.transaction
    return wanted && requestSafety(method, false) !== 'safe'
  }

  /** Resolves to an exchange if the handler is to run, or else to the answer. Never rejects. */
  async enter(request: Request, facts: RequestFacts): Promise<KeyedRequest | WholeResponse> {
    let work: KeyedWork | WholeResponse
    try {
      work = await this.#identify(request, facts)
    } catch (error) {
      this.settings.onError(error)
      return problem('misconfigured')
    }
    if ('status' in work) return work

    const admission = await admit(this.settings, work)
    if (admission.kind === 'replay') return inAcceptedEncoding(replay(admission.result), facts.acceptEncoding)
    if (admission.kind === 'refused') return problem(admission.reason)
    return new KeyedRequest(this.settings, admission.run)
  }

  async #identify(request: Request, facts: RequestFacts): Promise<KeyedWork | WholeResponse> {
    const { method, url, keyHeader } = facts
    const { scope: scopeOf, reconcile, maxRequestBytes = 1024 * 1024 } = this.#options
    if (keyHeader === undefined) return problem('key-missing')
    const key = parseKey(keyHeader)
    if (key === undefined) return problem('key-invalid')

    const scope = typeof scopeOf === 'function' ? await scopeOf(request) : scopeOf
    if (!isIdentity(scope)) {
      throw new TypeError(`scope must return an id, not ${scope === '' ? "''" : typeof scope}. Authenticate first.`)
    }
    const body = await facts.readBody(maxRequestBytes)
    if (body === undefined) return problem('request-too-large', { maxBytes: maxRequestBytes })

    const work: KeyedWork = {
      scope: `${scope}`,
      key,
      fingerprint: digest(['http', key, method, url, facts.alsoSame], withoutBoundary(body, facts.contentType)),
      request: `${method} ${url.split('?', 1)[0]}`,
    }
    if (reconcile) {
      work.reconcile = async (outcome) => {
        const verdict = await reconcile(outcome, request)
        return !verdict || verdict === 'rerun' ? verdict : settledResult(verdict)
      }
    }
    return work
  }
}

const isIdentity = (scope: unknown) =>
  typeof scope === 'string' ? scope !== '' : typeof scope === 'bigint' || Number.isFinite(scope)

/** A string as RFC 8941 quotes it, or the same characters bare. */
function parseKey(header: string): string | undefined {
  const key = header.startsWith('"') ? /^"((?:[^"\\]|\\["\\])*)"$/.exec(header)?.[1]?.replace(/\\(.)/g, '$1') : header
  return key !== undefined && /^[ -~]{1,255}$/.test(key) ? key : undefined
}

/** A form that a client or a framework encodes again gets a new boundary, and is still the same request. */
function withoutBoundary(body: Uint8Array | string, contentType = ''): Uint8Array | string {
  if (typeof body === 'string' || !/^multipart\/|urlencoded/i.test(contentType)) return body
  const text = Buffer.from(body.buffer, body.byteOffset, body.length).toString('latin1')
  const boundary = /^--[ -~]{1,70}(?=\r\n)/.exec(text)?.[0]
  return boundary ? JSON.stringify(text.split(boundary)) : body
}
