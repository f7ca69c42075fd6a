import type { CallReport } from '../../engine/events.ts'
import type { HeaderList } from '../header-list.ts'
import type { Inbound } from '../server/inbound.ts'

export interface CallStart {
  readonly request: Inbound
  readonly upstream: string
  readonly upload: { readonly complete: boolean } | undefined
}

/** Follows one call as it goes. Events come only when a call ends, which in a hang is much too late. */
export interface CallWatcher {
  /** An attempt is about to leave for this server. Gives the headers to send. */
  onAttempt(server: string, headers: HeaderList): HeaderList
  readonly onEnd: (report: CallReport) => void
}

export type WatchCall = (start: CallStart) => CallWatcher
