// What a policy costs in process, with retry, breaker and timeout on in every contender.
// Each figure comes from a process of its own. Times are the median of 7 batches after 3 of warm-up, and of 3 processes.
//   service    as services make calls: with the caller's signal, and a listener that hears each one end
//   service I/O  the same, but waiting as below
//   success    with neither; calls awaited one after another, and the operation is `async () => 1`
//   seasoned   the same, once 1,000 calls have failed and been retried, so that V8 has compiled those paths in too
//   waiting    100 at a time, each waiting for a turn of the event loop, as I/O does; the wait's own cost is included
//   signal     as success, but the operation reads its abort signal (opossum has none to give)
//   open       calls refused by an open breaker, which the peers are configured not to retry
//   pending    that many calls at once on one unresolved promise: heap held, and time to start and settle them all
import { inProcess, median, printTable, reply } from './support/measure.js'

const LONG_MS = 600_000
const TARGET = 2 / 3
const ignore = () => {}
const { signal } = new AbortController()
const isService = (kind) => kind.startsWith('service')

const contenders = {
  async stormless(kind) {
    const { policy } = await import('stormless')
    const onEvent = isService(kind) ? ignore : undefined
    const breaker = { cooldownMs: LONG_MS, holdMs: 0 }
    const { retry } = policy({ deadlineMs: LONG_MS, breaker, backoff: () => 0, onEvent })
    return isService(kind) ? (operation) => retry(operation, { signal }) : (operation) => retry(operation)
  },
  async cockatiel(kind) {
    const c = await import('cockatiel')
    const wrapped = c.wrap(
      c.retry(
        c.handleWhen((error) => !c.isBrokenCircuitError(error)),
        { maxAttempts: 4, backoff: new c.ConstantBackoff(0) },
      ),
      c.circuitBreaker(c.handleAll, { halfOpenAfter: LONG_MS, breaker: new c.ConsecutiveBreaker(20) }),
      // By default it aborts its signal after a success too, which the others do not, and which costs it 4 µs.
      c.timeout(LONG_MS, { strategy: c.TimeoutStrategy.Aggressive, abortOnReturn: false }),
    )
    if (!isService(kind)) return (operation) => wrapped.execute(operation)
    wrapped.onSuccess(ignore)
    return (operation) => wrapped.execute(operation, signal)
  },
  async 'opossum + p-retry'(kind) {
    const { default: Breaker } = await import('opossum')
    const { default: pRetry } = await import('p-retry')
    const breaker = new Breaker((operation) => operation(), { timeout: LONG_MS, resetTimeout: LONG_MS })
    if (isService(kind)) {
      breaker.on('success', ignore)
      return (operation) => pRetry(() => breaker.fire(operation), { signal })
    }
    // Options cost p-retry time on every call, so it gets them only where it needs them.
    const options =
      kind === 'open' ? { minTimeout: 0, shouldRetry: ({ error }) => error.code !== 'EOPENBREAKER' } : undefined
    return (operation) => pRetry(() => breaker.fire(operation), options)
  },
  async 'opossum alone'() {
    const { default: Breaker } = await import('opossum')
    const breaker = new Breaker((operation) => operation(), { timeout: LONG_MS, resetTimeout: LONG_MS })
    return (operation) => breaker.fire(operation)
  },
  async 'cockatiel breaker alone'() {
    const c = await import('cockatiel')
    const breaker = c.circuitBreaker(c.handleAll, { halfOpenAfter: LONG_MS, breaker: new c.ConsecutiveBreaker(20) })
    return (operation) => breaker.execute(operation)
  },
}

async function nanosecondsPerCall(call, stride = 200) {
  const batches = []
  for (let batch = 0; batch < 10; batch++) {
    const start = performance.now()
    let calls = 0
    for (; performance.now() - start < 40; calls += stride) {
      for (let i = 0; i < stride; i++) await call()
    }
    batches.push(((performance.now() - start) * 1e6) / calls)
    await new Promise(setImmediate)
  }
  return median(batches.slice(3))
}

const reset = () => Object.assign(new Error('reset'), { code: 'ECONNRESET' })
const succeed = async () => 1
const readSignal = async ({ signal }) => signal.aborted

const cases = {
  service: (run) => cases.success(run),
  'service I/O': (run) => cases.waiting(run),
  success: (run) => nanosecondsPerCall(() => run(succeed)),
  async seasoned(run) {
    let sent = 0
    const flaky = async () => {
      if (sent++ % 10 === 9) throw reset()
    }
    await Promise.allSettled(Array.from({ length: 10_000 }, () => run(flaky)))
    return cases.success(run)
  },
  async waiting(run) {
    const operation = () => new Promise(setImmediate)
    return (await nanosecondsPerCall(() => Promise.all(Array.from({ length: 100 }, () => run(operation))), 2)) / 100
  },
  signal: (run) => nanosecondsPerCall(() => run(readSignal)),
  async open(run) {
    let sent = 0
    const fail = async () => {
      sent++
      throw reset()
    }
    for (let i = 0; i < 30; i++) await run(fail).catch(ignore)
    sent = 0
    const cost = await nanosecondsPerCall(() => run(fail).catch(ignore))
    if (sent > 0) throw new Error('The breaker was not open')
    return cost
  },
  async pending(run, count) {
    for (let i = 0; i < 20_000; i++) await run(succeed)
    let release
    const gate = new Promise((resolve) => {
      release = resolve
    })
    const wait = () => gate
    gc()
    const heapBefore = process.memoryUsage().heapUsed
    let start = performance.now()
    const calls = Array.from({ length: count }, () => run(wait))
    await new Promise(setImmediate)
    const startMs = performance.now() - start
    gc()
    const bytes = (process.memoryUsage().heapUsed - heapBefore) / count
    start = performance.now()
    release()
    await Promise.all(calls)
    return { bytes, ns: ((startMs + performance.now() - start) * 1e6) / count }
  },
}

if (process.send) {
  const [name, kind, count] = process.argv.slice(2)
  reply(await cases[kind](await contenders[name](kind), Number(count)))
} else {
  const measure = (...args) => inProcess(import.meta.filename, ...args)
  const time = async (name, kind) =>
    Math.round(median([await measure(name, kind), await measure(name, kind), await measure(name, kind)]))
  const rows = []
  const pending = []
  for (const name of Object.keys(contenders)) {
    const complete = !name.endsWith('alone')
    rows.push({
      contender: name,
      service: complete ? await time(name, 'service') : '',
      'service I/O': complete ? await time(name, 'service I/O') : '',
      success: complete ? await time(name, 'success') : '',
      seasoned: complete ? await time(name, 'seasoned') : '',
      waiting: complete ? await time(name, 'waiting') : '',
      signal: complete && !name.includes('opossum') ? await time(name, 'signal') : '',
      open: await time(name, 'open'),
    })
    if (!complete) continue
    const row = { contender: name }
    for (const count of [1000, 10_000, 100_000]) {
      const { bytes, ns } = await measure(name, 'pending', count)
      row[`${count} pending`] = `${Math.round(ns)} ns, ${Math.round(bytes)} B`
    }
    pending.push(row)
  }
  printTable('Nanoseconds a call', rows)
  const share = rows[0].service / Math.min(rows[1].service, rows[2].service)
  console.log(`As services call it: ${share.toFixed(2)} of the faster peer's time. Target: ${TARGET.toFixed(2)}\n`)
  printTable('Time and heap a call, with many pending at once', pending)
}
