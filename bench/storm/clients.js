// The libraries. Each `create` makes one client, with its own state: a function that says whether a GET got a whole 200.
import * as cockatiel from 'cockatiel'
import ky from 'ky'
import pRetry from 'p-retry'
import { createFetch } from 'stormless'
import { WORKERS } from './faults.js'

const isWhole = async (response) => {
  await response.arrayBuffer()
  return response.ok
}

async function fetchOrThrow(url, signal) {
  if (await isWhole(await fetch(url, { signal }))) return true
  throw new Error('The answer was not a success')
}

/** The peers have no overall deadline of their own, so they get one as a signal. */
const withSignal = (deadlineMs, get) => (url) => get(url, deadlineMs && AbortSignal.timeout(deadlineMs))

function cockatielClient(deadlineMs, bulkhead = cockatiel.noop) {
  const { ConsecutiveBreaker, ExponentialBackoff, circuitBreaker, handleAll, handleWhen, retry, wrap } = cockatiel
  // A full bulkhead is neither retried nor counted by the breaker, and no slot is held through a backoff.
  const unlessFull = handleWhen((error) => !cockatiel.isBulkheadRejectedError(error))
  const policy = wrap(
    retry(unlessFull, { maxAttempts: 3, backoff: new ExponentialBackoff() }),
    bulkhead,
    circuitBreaker(handleAll, { halfOpenAfter: 10_000, breaker: new ConsecutiveBreaker(5) }),
  )
  return withSignal(deadlineMs, (url, signal) => policy.execute(() => fetchOrThrow(url, signal), signal))
}

function stormlessClient(options) {
  const retryingFetch = createFetch(options)
  return (url) => retryingFetch(url).then(isWhole)
}

const ours = { ours: true, create: (deadlineMs) => stormlessClient({ deadlineMs }) }

export const CLIENTS = {
  fetch: { about: 'no retries', stateless: true, create: (deadlineMs) => withSignal(deadlineMs, fetchOrThrow) },
  ky: {
    about: 'its defaults',
    stateless: true,
    create: (deadlineMs) => withSignal(deadlineMs, (url, signal) => ky(url, { signal }).then(isWhole)),
  },
  'p-retry': {
    about: 'its defaults, around fetch',
    stateless: true,
    create: (deadlineMs) =>
      withSignal(deadlineMs, (url, signal) => pRetry(() => fetchOrThrow(url, signal), { signal })),
  },
  cockatiel: { about: "its README's retry and breaker", create: (deadlineMs) => cockatielClient(deadlineMs) },
  'cockatiel+bulkhead': {
    about: `and bulkhead(${WORKERS}, 100), the longest round queue that fits the deadline when the dependency is slow`,
    create: (deadlineMs) => cockatielClient(deadlineMs, cockatiel.bulkhead(WORKERS, 100)),
  },
  createFetch: { ...ours, about: 'its defaults' },
  'createFetch+limit': {
    ...ours,
    about: `concurrency: ${WORKERS} in each client`,
    create: (deadlineMs) => stormlessClient({ deadlineMs, concurrency: WORKERS }),
  },
  'createFetch+guard': { ...ours, about: 'guard() on the dependency, with no options', guard: {} },
  'createFetch+guard+limit': {
    ...ours,
    about: `guard({ concurrency: ${WORKERS} }) on the dependency`,
    guard: { concurrency: WORKERS },
  },
}
