import type { Clock } from '../../base/clock.ts'
import type { Breaker } from '../breaker.ts'
import type { Limit } from '../limit.ts'
import { Queue } from '../queue.ts'
import { AdaptiveLimit } from './adaptive-limit.ts'

/** For a `Dependency`, which takes a kind of queue. */
export class AdaptiveQueue extends Queue {
  constructor(clock: Clock, _limit: number | Limit, breaker?: Breaker, patient?: boolean) {
    super(clock, new AdaptiveLimit(), breaker, patient)
  }
}
