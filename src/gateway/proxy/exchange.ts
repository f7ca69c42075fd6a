import type { Route } from '../../config/types.ts'
import type { Call } from '../../engine/call.ts'
import type { Settings } from '../../engine/options.ts'
import type { HeaderList } from '../header-list.ts'
import type { Inbound } from '../server/inbound.ts'
import type { Reply } from '../server/reply.ts'
import type { Upload } from '../server/upload.ts'
import type { Upstream } from '../upstream/upstream.ts'
import type { WatchCall } from './watcher.ts'

/** Where a route's requests go, and under what policy. */
export interface Destination {
  readonly route: Route
  readonly upstream: Upstream
  readonly settings: Settings
  readonly onCall: WatchCall | undefined
}

/** A request that is bound for an upstream, and the way back to its client. */
export interface Exchange {
  readonly request: Inbound
  readonly reply: Reply
  readonly plan: Destination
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
  call: Call | undefined
  /** The server that was asked last. */
  replica: string | undefined
}
