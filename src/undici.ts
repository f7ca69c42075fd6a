export type { ClientOptions } from './clients/http/client.ts'
export { retryInterceptor } from './clients/undici/retry-interceptor.ts'
