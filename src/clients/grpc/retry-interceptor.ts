import type { ChannelInterface, InterceptingCall, Interceptor, ServiceDefinition } from '@grpc/grpc-js'
import { BoundedMap } from '../../base/bounded-map.ts'
import { checkOptions, isObject, type Rule } from '../../base/check.ts'
import { Balancer } from '../../engine/balancer.ts'
import { Dependency } from '../../engine/dependency.ts'
import { CLIENT_RULES, type ClientControls, type ClientOptions, HttpClient } from '../http/client.ts'
import { ChannelReplica } from './channel-replica.ts'
import { type GrpcMethod, GrpcWork } from './grpc-work.ts'

export interface GrpcOptions extends Omit<ClientOptions, 'idempotent'> {
  /** Such as `Orders.service`. grpc-js does not show an interceptor the `idempotency_level` that is read from it. */
  service?: ServiceDefinition
  /** Declares methods safe to repeat: all of them, or those listed as `Get` or `/shop.Orders/Get`. */
  idempotent?: boolean | readonly string[]
  /** One for each server, to balance and fail over between, in place of the client's own channel. */
  channels?: readonly ChannelInterface[]
}

const isListOf = (value: unknown, accepts: (item: unknown) => boolean) => Array.isArray(value) && value.every(accepts)
const isMethod = (value: unknown) => isObject(value) && typeof value.path === 'string'
const isChannel = (value: unknown) => isObject(value) && 'createCall' in value

const GRPC_RULES = {
  ...CLIENT_RULES,
  service: [
    'a service definition, such as `Orders.service`',
    (value) => isObject(value) && isListOf(Object.values(value), isMethod),
  ],
  idempotent: [
    'true, false or a list of methods',
    (value) => typeof value === 'boolean' || isListOf(value, (name) => typeof name === 'string'),
  ],
  channels: [
    'a list of one or more channels',
    (value) => isListOf(value, isChannel) && (value as unknown[]).length > 0,
  ],
} satisfies Record<keyof GrpcOptions, Rule>

const VERBS: Record<string, GrpcMethod['verb']> = { NO_SIDE_EFFECTS: 'GET', IDEMPOTENT: 'PUT' }

/** As @grpc/proto-loader describes it. */
interface LoadedMethod {
  readonly path: string
  readonly options?: { readonly idempotency_level?: string }
}

const isNamed = (path: string, name: string) => path === name || path.endsWith(`/${name}`)

/**
 * Gives a grpc-js client a policy for each service. Make one for each client: it holds the budgets and breakers.
 *
 * @example
 * const orders = new Orders(address, credentials, { interceptors: [retryInterceptor({ service: Orders.service })] })
 */
export function retryInterceptor(options: GrpcOptions = {}): Interceptor & ClientControls {
  if (isObject(options) && 'method_definition' in options) {
    throw new TypeError('`retryInterceptor` was given a call. Call it first, and list what retryInterceptor() returns')
  }
  checkOptions(options, GRPC_RULES)
  const { service, idempotent = false, channels, ...rest } = options as GrpcOptions
  const declared: LoadedMethod[] = Object.values(service ?? {})
  const listed = typeof idempotent === 'boolean' ? [] : [...idempotent]
  const stranger = service && listed.find((name) => !declared.some(({ path }) => isNamed(path, name)))
  if (stranger) {
    const known = declared.map(({ path }) => path).join(', ')
    throw new TypeError(`Option \`idempotent\` lists '${stranger}', which is not in \`service\`. Known: ${known}`)
  }

  const client = new HttpClient(rest)
  const { settings } = client
  const timedSettings = settings.deadlineIsDefault
    ? { ...settings, deadlineMs: Infinity, deadlineIsDefault: false }
    : settings
  const balance = () =>
    channels && new Dependency(settings, new Balancer(channels.map((each) => new ChannelReplica(each))))
  let balanced = balance()
  const methods = new BoundedMap<GrpcMethod>()
  const describe = (path: string): GrpcMethod => ({
    client,
    dependency: balanced ?? client.dependencyOf(path.split('/')[1]),
    verb: VERBS[declared.find((method) => method.path === path)?.options?.idempotency_level ?? ''] ?? 'POST',
    idempotent: idempotent === true || listed.some((name) => isNamed(path, name)),
    timedSettings,
  })

  const interceptor: Interceptor = (call, nextCall) => {
    const { path } = call.method_definition
    const method = methods.remember(path, () => describe(path))
    // The type names a class, but grpc-js uses only the interface that it implements.
    return new GrpcWork(method, call, nextCall) as unknown as InterceptingCall
  }
  return Object.assign(interceptor, {
    snapshot: () => (balanced ? [balanced.snapshot()] : client.controls.snapshot()),
    reset() {
      client.controls.reset()
      methods.clear()
      balanced = balance()
    },
  })
}
