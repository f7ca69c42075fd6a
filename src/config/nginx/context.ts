import type { RouteInput } from '../schema.ts'
import type { Block } from './block.ts'
import type { Blockers } from './blockers.ts'
import type { Notes } from './notes.ts'
import type { Directive } from './parse.ts'
import type { Pattern } from './regex.ts'
import type { Upstreams } from './upstreams.ts'
import type { Bindings } from './variables.ts'

/** What every part of one file's translation shares. */
export interface Translation {
  notes: Notes
  blockers: Blockers
  upstreams: Upstreams
  zones: ReadonlyMap<string, RateZone>
  /** The variables that a `map $http_upgrade` defines. */
  upgradeVariables: ReadonlySet<string>
  /** Where relative paths start. */
  directory: string
}

/** A `limit_req_zone`. Its key is read anew for each location, whose variables it may use. */
export interface RateZone {
  directive: Directive
  perSecond: number
  maxKeys: number
}

/** A `location`, the part of a `server` that no location covers, or either of them as an `if` leaves it. */
export interface Location extends Translation {
  scope: Block
  match: Pick<RouteInput, 'path' | 'exact' | 'regex' | 'ignoreCase' | 'beforeRegex' | 'when'>
  pattern?: Pattern
  bindings: Bindings
}

/** What goes before a redirect's path to make it absolute. */
function redirectOrigin(scope: Block): string {
  if (!scope.flag('absolute_redirect', true)) return ''
  return scope.flag('port_in_redirect', true) ? '$(origin)' : '$(scheme)://$(hostname)'
}

export const absolute = (scope: Block, target: string) =>
  /^(\/|\$\((target|path)\))/.test(target) ? redirectOrigin(scope) + target : target
