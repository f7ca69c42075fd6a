// The gRPC clients. `policy` is grpc-js's own, from its service config. `retries` is for retryInterceptor().
import { WORKERS } from './faults.js'

const stock = (initialBackoff, maxTokens) => ({
  methodConfig: [
    {
      name: [{}],
      retryPolicy: {
        maxAttempts: 5,
        initialBackoff,
        maxBackoff: '1s',
        backoffMultiplier: 2,
        retryableStatusCodes: ['UNAVAILABLE'],
      },
    },
  ],
  retryThrottling: { maxTokens, tokenRatio: 0.1 },
})

export const GRPC_CLIENTS = {
  'grpc-js': {
    about:
      'its retry policy: 5 attempts, from 0.1 s, doubling; throttled at 10 tokens and 0.1; round_robin over two servers',
    policy: stock('0.1s', 10),
  },
  'grpc-js-60': {
    about: 'the same with 60 tokens, which like our reserve pay for 30 failures',
    policy: stock('0.1s', 60),
  },
  interceptor: { about: 'retryInterceptor(), with its defaults; `channels` over two servers', retries: {} },
  'interceptor+guard': { about: 'and guardInterceptor() on the dependency, with no options', retries: {}, guard: {} },
  'interceptor+guard+limit': {
    about: `guardInterceptor({ concurrency: ${WORKERS} }) on the dependency`,
    retries: {},
    guard: { concurrency: WORKERS },
  },
}
