import type { ClientsSpec, ScenarioFile } from './schema.ts'
import type { Strategy } from './strategy.ts'

/** A checked scenario with every default filled in. */
export interface Scenario extends Omit<ScenarioFile, 'clients' | 'strategies'> {
  readonly name: string
  /** The service whose load is reported, and that faults strike unless they name another. */
  readonly dependency: string
  readonly clients: readonly ClientsSpec[]
  readonly strategies: readonly Strategy[]
}
