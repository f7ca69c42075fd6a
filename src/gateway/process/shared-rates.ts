// A client's requests may reach any worker, so the first process keeps the counts of every rate limit.
import cluster from 'node:cluster'
import { type CountRequest, type RateClaim, type RateRuling, rateCounter } from '../routing/rate-counter.ts'

type RateQuestion = [claims: RateClaim[], patienceMs: number]

/** In the first process: answers each worker's questions, in the order asked. */
export function countForWorkers(): void {
  const count = rateCounter()
  cluster.on('message', (worker, { rateQuestions }: { rateQuestions?: RateQuestion[] }) => {
    if (!rateQuestions) return
    const rateRulings: RateRuling[] = []
    for (const [claims, patienceMs] of rateQuestions) count(claims, patienceMs, (ruling) => rateRulings.push(ruling))
    worker.send({ rateRulings })
  })
}

/** In a worker: asks about all the requests of one turn of the event loop in one message. */
export function countInFirstProcess(): CountRequest {
  const unsent: RateQuestion[] = []
  const waiting: ((ruling: RateRuling) => void)[] = []
  process.on('message', ({ rateRulings }: { rateRulings?: RateRuling[] }) => {
    if (!rateRulings) return
    for (const [index, onRuling] of waiting.splice(0, rateRulings.length).entries()) {
      onRuling(rateRulings[index] as RateRuling)
    }
  })
  return (claims, patienceMs, onRuling) => {
    waiting.push(onRuling)
    if (unsent.push([claims, patienceMs]) === 1) setImmediate(() => process.send?.({ rateQuestions: unsent.splice(0) }))
  }
}
