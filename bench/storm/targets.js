// What stormless must reach. A target is `[words, test]`.

const succeeds = (share) => [`≥ ${share * 100}% succeed`, ({ success }) => success >= share]
const load = (times) => [`≤ ${times}× load`, (figures) => figures.load <= times]
const recovers = (ms) => [`normal in ${ms / 1000} s`, ({ recoveryMs }) => recoveryMs <= ms]
const NONE_LOST = ['none lost', ({ lost }) => lost === 0]
const GOODPUT = ['≥ 95% goodput', ({ goodput }) => goodput >= 0.95]

const UNDER_DEFAULTS = {
  'errors-5': [succeeds(0.999)],
  'errors-50': [succeeds(0.52), load(1.12)],
  blip: [NONE_LOST],
  outage: [load(0.15), recovers(1000)],
  'one-bad-1': [NONE_LOST],
  'one-bad-1000': [NONE_LOST],
  restart: [succeeds(0.98)],
}

const IN_A_FLEET = { 'quiet-8': [load(2)], 'quiet-60': [load(1.2)] }

const WITH_A_LIMIT = { slow: [GOODPUT, recovers(500)], overload: [GOODPUT] }

export function targetsOf({ fault, contender, clients }) {
  if (fault in IN_A_FLEET) return contender === 'createFetch' ? IN_A_FLEET[fault] : []
  // A limit in each of 50 clients is no limit on the dependency; one at the guard is.
  if (clients > 1 && contender !== 'createFetch+guard+limit') return []
  if (['createFetch', 'gateway', 'interceptor'].includes(contender)) return UNDER_DEFAULTS[fault] ?? []
  return (contender.endsWith('+limit') && WITH_A_LIMIT[fault]) || []
}
