export { Guarded } from './frameworks/nest/guarded.ts'
export { Idempotent } from './frameworks/nest/idempotent.ts'
export {
  type IdempotentOptions,
  type StormlessAsyncOptions,
  StormlessModule,
  type StormlessOptions,
} from './frameworks/nest/module.ts'
export { liftDeadline, requestSignal } from './guard/current.ts'
export type { GuardSnapshot } from './guard/guard.ts'
export type { GuardOptions } from './guard/options.ts'
export type { KeyHandle, UnknownOutcome } from './idempotency/machine.ts'
