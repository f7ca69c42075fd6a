import type { Call } from '../../engine/call.ts'
import type { HeaderList } from '../header-list.ts'
import type { ProxyPlan } from '../routing/plan.ts'
import type { Inbound } from '../server/inbound.ts'
import type { Reply } from '../server/reply.ts'
import type { Upload } from '../server/upload.ts'
import type { UpstreamRequest } from '../upstream/upstream-request.ts'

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
  call: Call<UpstreamRequest> | undefined
  /** The server that was asked last. */
  replica: string | undefined
}
