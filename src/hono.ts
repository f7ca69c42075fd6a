export { guard } from './adapters/hono/guard.ts'
export { liftDeadline, requestSignal } from './guard/current.ts'
export type { GuardSnapshot } from './guard/guard.ts'
export type { GuardOptions } from './guard/options.ts'
