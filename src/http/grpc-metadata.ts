import type { Metadata } from '@grpc/grpc-js'
import type { HeaderReader } from '../failures/retry-after.ts'

/** How many attempts a stock client has made before this one. It tells the server, and notes it in the answer. */
export const PREVIOUS_ATTEMPTS = 'grpc-previous-rpc-attempts'

export const readerOf =
  (metadata: Metadata | null | undefined): HeaderReader =>
  (name) =>
    metadata?.get(name)[0]?.toString()
