import type { Call } from '../core/call.ts'
import type { HeaderList } from './header-list.ts'
import type { Inbound } from './inbound.ts'
import type { ProxyPlan } from './plan.ts'
import type { Reply } from './reply.ts'
import type { Trip } from './trip.ts'
import type { Upload } from './upload.ts'

/** A request that is bound for an upstream, and the way back to its client. */
export interface Exchange {
  readonly request: Inbound
  readonly reply: Reply
  readonly plan: ProxyPlan
  /** When its head arrived, on the policy's clock. */
  readonly receivedAt: number
  /** The path and query for the upstream. */
  readonly target: string
  /** The `Host` for the upstream; if empty, that of the chosen server. */
  readonly host: string
  /** The other headers for the upstream. */
  readonly headers: HeaderList
  /** Absent if there is no body. */
  readonly upload: Upload | undefined
  readonly websocket: boolean
  /** Set once it is being forwarded. */
  call: Call<Trip> | undefined
  /** The server that was asked last. */
  replica: string | undefined
}
