import type { Dispatcher } from 'undici'
import { currentScope } from '../../scope/context.ts'
import { type ClientControls, type ClientOptions, HttpClient } from '../http/client.ts'
import { isInRequest, noteInterceptor } from '../http/nesting.ts'
import { UndiciWork } from './undici-work.ts'

/** Generic, so that it fits the types of undici 7 and 8 alike. */
export type UndiciInterceptor = <Dispatch extends (options: never, handler: never) => boolean>(
  next: Dispatch,
) => Dispatch

/**
 * Makes an undici interceptor with a policy for each origin.
 *
 * @example
 * setGlobalDispatcher(new Agent().compose(retryInterceptor())) // undici's `request`, and the global fetch
 */
export function retryInterceptor(options: ClientOptions = {}): UndiciInterceptor & ClientControls {
  const client = new HttpClient(options)
  noteInterceptor()
  const interceptor: Dispatcher.DispatcherComposeInterceptor = (dispatch) => (request, handler) => {
    // A tunnel or a WebSocket is no request to repeat.
    if (request.upgrade || request.method === 'CONNECT' || isInRequest()) return dispatch(request, handler)
    new UndiciWork(client, dispatch, request, handler).start(currentScope())
    return true
  }
  return Object.assign(interceptor as unknown as UndiciInterceptor, client.controls)
}
