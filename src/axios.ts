export { retryAdapter } from './clients/axios/retry-adapter.ts'
export type { ClientOptions } from './clients/http/client.ts'
