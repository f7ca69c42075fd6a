export type { Fault } from './lab/fault.ts'
export {
  type FaultyServer,
  type FaultyServerOptions,
  faultyServer,
  type ReceivedRequest,
  type Step,
} from './lab/faulty-server.ts'
export { seededRandom } from './lab/random.ts'
export type { Report } from './lab/report/types.ts'
export { builtInScenario } from './lab/simulator/built-in.ts'
export { loadScenario, parseScenario } from './lab/simulator/scenario.ts'
export type { Scenario } from './lab/simulator/scenario-type.ts'
export { simulate } from './lab/simulator/simulate.ts'
export { VirtualClock } from './lab/virtual-clock.ts'
export { type StoreCheck, storeConformance } from './stores/conformance.ts'
