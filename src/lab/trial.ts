import type { Fault } from './fault.ts'
import type { FaultyServer, ReceivedRequest } from './faulty-server.ts'
import { runLoad } from './load.ts'
import { Recorder } from './report/recorder.ts'
import type { Figures, Series, Timeline } from './report/types.ts'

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
}

export interface TrialResult {
  readonly figures: Figures
  readonly timeline: Timeline
  /** Requests that came during the fault, for each call made during it. */
  readonly loadInFault: number
}

/** Plays one fault on a real server under steady load, and records what happens. Leaves the server healthy. */
export async function runTrial(
  server: FaultyServer,
  { label, fault, background, counts = () => true, rate, durationMs, stepMs }: TrialPlan,
  call: () => Promise<boolean>,
): Promise<TrialResult> {
  const recorder = new Recorder(durationMs, stepMs)
  const startedAt = performance.now()
  const elapsedMs = () => performance.now() - startedAt
  const stopListening = server.onRequest((request) => counts(request) && recorder.request(elapsedMs()))
  await server.play(fault, ...(background ? [background] : []))
  await runLoad({ rate, durationMs }, async (index) => {
    const dueMs = (index * 1000) / rate
    recorder.call(dueMs)
    if (await call()) recorder.success(dueMs, elapsedMs())
  })
  stopListening()
  await server.play()

  const span = { label, fromMs: fault.atMs, toMs: fault.atMs + fault.forMs }
  const timeline = recorder.timeline([span])
  const inFault = (series: Series = []) =>
    series.slice(span.fromMs / stepMs, Math.ceil(span.toMs / stepMs)).reduce((sum: number, n) => sum + (n ?? 0), 0)
  return {
    figures: recorder.figures([span]),
    timeline,
    loadInFault: inFault(timeline.load) / inFault(timeline.offered),
  }
}
