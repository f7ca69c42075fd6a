export type { Fault } from './lab/fault.ts'
export {
  type FaultyServer,
  type FaultyServerOptions,
  faultyServer,
  type ReceivedRequest,
  type Step,
} from './lab/faulty-server.ts'
export { seededRandom } from './lab/random.ts'
export { VirtualClock } from './lab/virtual-clock.ts'
export { type StoreCheck, storeConformance } from './stores/conformance.ts'
