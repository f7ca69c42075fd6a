import { covers, endOf, type Fault } from './fault.ts'
import type { FaultyServer, ReceivedRequest } from './faulty-server.ts'
import { runLoad } from './load.ts'
import { Recorder } from './report/recorder.ts'
import type { RunFigures, Timeline } from './report/types.ts'

export interface TrialPlan {
  readonly label: string
  readonly fault: Fault & { readonly atMs: number; readonly forMs: number }
  /** Played beneath the fault, from start to end. */
  readonly background?: Fault
  /** Which requests to record. Default all. */
  readonly counts?: (request: ReceivedRequest) => boolean
  /** Calls a second. */
  readonly rate: number
  readonly durationMs: number
  readonly stepMs: number
  readonly maxPending?: number
}

export interface TrialResult {
  readonly figures: RunFigures
  readonly timeline: Timeline
  /** Requests that came during the fault, for each call made during it. */
  readonly loadInFault: number
}

/** Plays one fault on a real server under steady load, and records what happens. Leaves the server healthy. */
export async function runTrial(
  server: FaultyServer,
  { label, fault, background, counts = () => true, rate, durationMs, stepMs, maxPending }: TrialPlan,
  call: () => Promise<boolean>,
): Promise<TrialResult> {
  const recorder = new Recorder(durationMs, stepMs)
  const startedAt = performance.now()
  const elapsedMs = () => performance.now() - startedAt
  let requestsInFault = 0
  const stopListening = server.onRequest((request) => {
    if (!counts(request)) return
    recorder.request(elapsedMs())
    if (covers(fault, elapsedMs())) requestsInFault++
  })
  await server.play(fault, ...(background ? [background] : []))
  const dueMs = (index: number) => (index * 1000) / rate
  const load = await runLoad({ rate, durationMs, maxPending }, async (index) => {
    if (await call()) recorder.success(dueMs(index), elapsedMs())
  })
  // Those that were skipped, because too many were pending, count as calls that failed.
  const dueTimes = Array.from({ length: load.calls }, (_, index) => dueMs(index))
  for (const ms of dueTimes) recorder.call(ms)
  stopListening()
  await server.play()

  const span = { label, fromMs: fault.atMs, toMs: endOf(fault) }
  return {
    figures: recorder.figures([span]),
    timeline: recorder.timeline([span]),
    loadInFault: requestsInFault / dueTimes.filter((ms) => covers(fault, ms)).length,
  }
}
