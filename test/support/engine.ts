// A policy on a virtual clock, and operations that fail to order.
import { policy } from '../../src/index.ts'
import { seededRandom } from '../../src/lab/random.ts'
import { VirtualClock } from '../../src/lab/virtual-clock.ts'

export const errorWith = (fields) => Object.assign(new Error('boom'), fields)
export const refused = () => errorWith({ code: 'ECONNREFUSED' })
export const status = (code, headers = {}) => errorWith({ status: code, headers })
export const hang = () => new Promise(() => {})

/** What a promise gives, whether as its value or its error. */
export const settled = (promise) => promise.catch((error) => error)
export const many = (count, start) => Promise.all(Array.from({ length: count }, (_, n) => settled(start(n))))

export function setUp(options = {}, seed = 1) {
  const clock = options.clock ?? new VirtualClock()
  const events = []
  const subject = policy({ clock, random: seededRandom(seed), onEvent: (event) => events.push(event), ...options })
  /** An operation that takes its steps in turn and repeats the last. It notes when it was called in `times`. */
  const scripted = (...steps) => {
    const operation = async (context) => {
      const step = steps[Math.min(operation.times.push(clock.now()), steps.length) - 1]
      if (step instanceof Error) throw step
      return typeof step === 'function' ? step(context) : step
    }
    operation.times = []
    return operation
  }
  /** An operation that gives its result, or throws its error, after `ms`. */
  const after = (ms, result) => () =>
    clock.sleep(ms).then(() => {
      if (result instanceof Error) throw result
      return result
    })
  const run = (promise) => clock.run(settled(promise))
  return { ...subject, clock, events, scripted, after, run }
}

/** Collects garbage until `done`, since finalisers run when they please. */
export async function collectUntil(done) {
  for (let round = 0; round < 200 && !done(); round++) {
    await new Promise((resolve) => setTimeout(resolve, 5))
    gc()
  }
  return done()
}
