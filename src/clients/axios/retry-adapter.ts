import { createRequire } from 'node:module'
import axios, { type AxiosAdapter, type AxiosStatic, type InternalAxiosRequestConfig } from 'axios'
import { currentScope } from '../../scope/context.ts'
import { type ClientControls, type ClientOptions, HttpClient, type RequestOptions } from '../http/client.ts'
import { AxiosWork } from './axios-work.ts'

declare module 'axios' {
  interface AxiosRequestConfig extends RequestOptions {}
}

let required: AxiosStatic | undefined

/** axios has one copy for `import` and one for `require`, and `instanceof AxiosError` holds only in the caller's. */
function axiosOf(config: InternalAxiosRequestConfig): AxiosStatic {
  if (config.headers instanceof axios.AxiosHeaders) return axios
  required ??= createRequire(import.meta.url)('axios') as AxiosStatic
  return required
}

/**
 * Makes an axios adapter with a policy for each origin. It sends through axios's own `http` adapter.
 *
 * @example
 * const api = axios.create({ adapter: retryAdapter({ deadlineMs: 2_000 }) })
 * await api.post(url, order, { idempotencyKey: true })
 */
export function retryAdapter(options: ClientOptions = {}): AxiosAdapter & ClientControls {
  const client = new HttpClient(options)
  const adapter: AxiosAdapter = (config) =>
    new Promise((resolve, reject) => {
      new AxiosWork(axiosOf(config), client, config, resolve, reject).start(currentScope())
    })
  return Object.assign(adapter, client.controls)
}
