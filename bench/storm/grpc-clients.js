// The gRPC clients. `policy` is grpc-js's own, from its service config. `retries` is for retryInterceptor().
import { WORKERS } from './faults.js'

const retryPolicy = {
  maxAttempts: 5,
  initialBackoff: '0.1s',
  maxBackoff: '1s',
  backoffMultiplier: 2,
  retryableStatusCodes: ['UNAVAILABLE'],
}

export const GRPC_CLIENTS = {
  'grpc-js': {
    about: 'its retry policy: 5 attempts from 0.1 s, throttled; round_robin over two servers',
    // It stops at half of its tokens, so like our reserve these pay for 30 failures.
    policy: { methodConfig: [{ name: [{}], retryPolicy }], retryThrottling: { maxTokens: 60, tokenRatio: 0.1 } },
  },
  interceptor: { about: 'retryInterceptor(), with its defaults; `channels` over two servers', retries: {} },
  'interceptor+guard': { about: 'and guardInterceptor() on the dependency, with no options', retries: {}, guard: {} },
  'interceptor+guard+limit': {
    about: `guardInterceptor({ concurrency: ${WORKERS} }) on the dependency`,
    retries: {},
    guard: { concurrency: WORKERS },
  },
}
