import { setTimeout as sleep } from 'node:timers/promises'
import colors from 'picocolors'
import { createFetch } from '../../clients/fetch/create-fetch.ts'
import { faultyServer } from '../faulty-server.ts'
import { formatMs } from '../report/columns.ts'
import { renderTable } from '../report/terminal.ts'
import type { Span } from '../report/types.ts'
import { runTrial, type TrialPlan, type TrialResult } from '../trial.ts'
import { axis, bars } from './chart.ts'

const RATE = 80
const DEADLINE_MS = 3000
const WORKERS = 6
const WORK_MS = 50
const STEPS = 32
const CHART_HEIGHT = 4

export interface Storm extends Pick<TrialPlan, 'label' | 'fault' | 'durationMs'> {
  /** What to look for. */
  readonly question: string
}

export const STORMS: Storm[] = [
  {
    label: 'A blip: every request gets 503 for 300 ms',
    question: 'This is what retries are for. Is any call lost?',
    fault: { kind: 'error', atMs: 800, forMs: 300 },
    durationMs: 3200,
  },
  {
    label: 'An outage: every request gets 503 for 4 s',
    question: 'No retry can help now. How hard is the service hit while it is down?',
    fault: { kind: 'error', atMs: 1000, forMs: 4000 },
    durationMs: 8000,
  },
  {
    label: 'A slow spell: work takes five times as long for 2.5 s',
    question: 'Timeouts cause retries, and retries cause timeouts. Does it end when the fault does?',
    fault: { kind: 'slow', latencyMs: 5 * WORK_MS, atMs: 750, forMs: 2500 },
    durationMs: 8000,
  },
]

export const SETTING = [
  `Two clients each make ${RATE} calls a second, with a ${DEADLINE_MS / 1000} s deadline, to their own`,
  `copy of a service that can handle ${(WORKERS * 1000) / WORK_MS} a second.`,
  '',
  `  ${colors.red('naive    ')}  a loop around fetch: 5 tries, 1 s for each, 100 ms apart`,
  `  ${colors.green('stormless')}  createFetch({ deadlineMs: ${DEADLINE_MS} })`,
]

export const succeeded = (response: Promise<Response>) =>
  response.then((answer) => answer.text().then(() => answer.ok)).catch(() => false)

async function naive(url: string): Promise<boolean> {
  const deadline = performance.now() + DEADLINE_MS
  for (let tries = 1; ; tries++) {
    const leftMs = Math.floor(deadline - performance.now())
    if (leftMs <= 0) return false
    if (await succeeded(fetch(url, { signal: AbortSignal.timeout(Math.min(1000, leftMs)) }))) return true
    if (tries === 5) return false
    await sleep(100)
  }
}

async function measure(storm: Storm, get: (url: string) => Promise<boolean>): Promise<TrialResult> {
  const server = await faultyServer({ workers: WORKERS, latencyMs: WORK_MS, record: 0 })
  const plan = { ...storm, rate: RATE, stepMs: storm.durationMs / STEPS }
  return runTrial(server, plan, () => get(server.url)).finally(server.close)
}

/** Takes both clients through the storm at once, and gives the lines that show how each fared. */
export async function compare(storm: Storm): Promise<string[]> {
  const retryingFetch = createFetch({ deadlineMs: DEADLINE_MS })
  const [theirs, ours] = await Promise.all([
    measure(storm, naive),
    measure(storm, (url) => succeeded(retryingFetch(url))),
  ])
  const table = renderTable([
    ['', 'calls lost', 'load in the fault', 'peak load', 'normal after'],
    ['naive', ...cells(theirs)],
    ['stormless', ...cells(ours)],
  ])
  const [heading = '', rule = '', ...rows] = table.split('\n')
  return [colors.dim(storm.question), '', ...charts(theirs, ours), '', colors.dim(heading), colors.dim(rule), ...rows]
}

function cells({ figures, loadInFault }: TrialResult): string[] {
  const { calls = 0, success, peakLoad = 0, recoveryMs } = figures
  return [
    `${Math.round(calls * (1 - (success ?? 0)))} of ${calls}`,
    `${loadInFault.toFixed(2)}×`,
    `${Math.round(peakLoad)}/s`,
    recoveryMs ? formatMs(recoveryMs) : recoveryMs === 0 ? 'at once' : 'still down',
  ]
}

function charts(theirs: TrialResult, ours: TrialResult): string[] {
  const { stepMs, faults } = ours.timeline
  const { fromMs, toMs } = faults[0] as Span
  const top = Math.max(theirs.figures.peakLoad ?? 0, ours.figures.peakLoad ?? 0)
  const pair = (label: string, left: string, right: string) => `${colors.dim(label.padStart(7))} ${left}   ${right}`
  const left = bars(theirs.timeline.load ?? [], top, CHART_HEIGHT).map(colors.red)
  const right = bars(ours.timeline.load ?? [], top, CHART_HEIGHT).map(colors.green)
  const time = axis(STEPS, fromMs / stepMs, toMs / stepMs).replace(/━+/, colors.yellow)
  return [
    pair('', 'naive'.padEnd(STEPS), 'stormless'),
    ...left.map((line, index) => pair(index ? '' : `${Math.round(top)}/s`, line, right[index] as string)),
    pair('', time, time),
  ]
}
