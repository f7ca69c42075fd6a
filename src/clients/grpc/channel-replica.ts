import { type ChannelInterface, type InterceptorOptions, status } from '@grpc/grpc-js'
import { Replica } from '../../engine/replica.ts'
import type { InnerCall, WriteContext } from './outbox.ts'

/** One of the servers in `channels`. */
export class ChannelReplica extends Replica {
  readonly #channel: ChannelInterface

  constructor(channel: ChannelInterface) {
    super(channel.getTarget())
    this.#channel = channel
  }

  /** What the end of the client's own chain of interceptors would make, but on this channel. */
  createCall(options: InterceptorOptions): InnerCall {
    const { method_definition: method, deadline = Infinity, host, parent = null, propagate_flags: flags } = options
    const call = this.#channel.createCall(method.path, deadline, host, parent, flags)
    if (options.credentials) call.setCredentials(options.credentials)
    let fault: { code: status; details: string } | undefined
    const convert = <In, Out>(codec: (value: In) => Out, value: In, use: (converted: Out) => void) => {
      let converted: Out
      try {
        converted = codec(value)
      } catch (error) {
        fault = { code: status.INTERNAL, details: `A message does not fit its type: ${error}` }
        return call.cancelWithStatus(fault.code, fault.details)
      }
      use(converted)
    }
    const send = (context: WriteContext, message: unknown) =>
      convert(method.requestSerialize, message, (bytes) => call.sendMessageWithContext(context, bytes))
    return {
      start(metadata, listener) {
        call.start(metadata, {
          onReceiveMetadata: (headers) => listener?.onReceiveMetadata?.(headers),
          onReceiveMessage: (bytes) =>
            convert(method.responseDeserialize, bytes, (message) => listener?.onReceiveMessage?.(message)),
          onReceiveStatus: (ending) => listener?.onReceiveStatus?.({ ...ending, ...fault }),
        })
        if (!method.responseStream) call.startRead()
      },
      sendMessageWithContext: send,
      sendMessage: (message) => send({}, message),
      startRead: () => call.startRead(),
      halfClose: () => call.halfClose(),
      cancelWithStatus: (code, details) => call.cancelWithStatus(code, details),
      getPeer: () => call.getPeer(),
      getAuthContext: () => call.getAuthContext(),
    }
  }
}
