import * as v from 'valibot'
import { FINITE, FRACTION } from '../../base/check.ts'
import { numberBy } from '../../config/values.ts'

const ms = numberBy(FINITE)
/** The 99th percentile of the standard normal distribution. */
const Z_99 = 2.326348

const spread = v.pipe(
  v.strictObject({ mean: v.optional(ms), p50: v.optional(ms), p99: v.optional(ms) }),
  v.check(
    ({ mean, p50, p99 }) => (mean === undefined ? !!p50 && !!p99 && p50 <= p99 : (p50 ?? p99) === undefined),
    'needs either mean, or p50 and p99 with 0 < p50 <= p99',
  ),
)

const plain = v.lazy((input) => (typeof input === 'string' || typeof input === 'number' ? ms : spread))

const mixture = v.pipe(
  v.array(v.strictObject({ share: numberBy(FRACTION), ms: plain })),
  v.maxLength(100, 'has more than the limit of 100 parts'),
  v.check(
    (parts) => Math.abs(parts.reduce((total, { share }) => total + share, 0) - 1) < 1e-6,
    'must have shares that add up to 1',
  ),
)

/** A constant; `{ mean }`, exponential; `{ p50, p99 }`, log-normal; or a list of those with their shares. */
export const latencySchema = v.lazy((input) => {
  if (Array.isArray(input)) return mixture
  // A union would blur the errors. It serves only to list the keys, when one is misspelt.
  return input === undefined ? v.union([spread, mixture]) : plain
})
export type Latency = v.InferOutput<typeof latencySchema>

/** Returns a function that draws milliseconds from the distribution. */
export function sampler(latency: Latency, random: () => number): () => number {
  if (typeof latency === 'number') return () => latency
  if (Array.isArray(latency)) {
    const parts = latency.map(({ share, ms }) => ({ share, draw: sampler(ms, random) }))
    return () => {
      let rest = random()
      for (const { share, draw } of parts) {
        rest -= share
        if (rest < 0) return draw()
      }
      return parts.at(-1)?.draw() ?? 0
    }
  }
  const exponential = () => -Math.log(1 - random())
  const { mean, p50 = 1, p99 = 1 } = latency
  if (mean !== undefined) return () => mean * exponential()
  const sigma = Math.log(p99 / p50) / Z_99
  // Box and Muller's transform gives the normal deviate.
  return () => p50 * Math.exp(sigma * Math.sqrt(2 * exponential()) * Math.cos(2 * Math.PI * random()))
}
