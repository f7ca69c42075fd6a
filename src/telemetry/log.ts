import { CLOCK, checkOptions, isObject, POSITIVE, type Rule } from '../base/check.ts'
import { type Clock, DAY_MS, systemClock } from '../base/clock.ts'
import type { PolicyEvent } from '../engine/events.ts'
import { OTHER } from './labels.ts'
import { subscribe } from './subscribe.ts'
import { type Change, changeLine, type LogLine, replicaOf, Summary, subjectOf } from './summary.ts'

/** pino's way of logging, which Fastify's and Bunyan's loggers share. */
export interface Logger {
  info(fields: object, message: string): void
  warn(fields: object, message: string): void
}

export interface LogOptions {
  /** Default `console`, which gets the messages without their fields. */
  logger?: Logger
  /** How long calls are counted before they are summed up. Default 10 000. */
  summaryMs?: number
  clock?: Clock
}

export interface EventLogger {
  (event: PolicyEvent): void
  /** Writes the pending summaries now. It happens by itself when the process exits. */
  flush(): void
}

// An interval writes at most 20 lines, however many dependencies fail and however fast their breakers flap.
const MAX_CHANGES = 10
const MAX_CHANGES_EACH = 4
const MAX_REPLICA_CHANGES = 4
const MAX_SUMMARIES = 10
const MAX_NAMES = 1000

const RULES = {
  logger: [
    'console, or a logger with `info` and `warn`',
    (value) => isObject(value) && typeof value.info === 'function' && typeof value.warn === 'function',
  ],
  summaryMs: ['above 0 and at most a day', (value) => POSITIVE[1](value) && Number(value) <= DAY_MS],
  clock: CLOCK,
} satisfies Record<keyof LogOptions, Rule>

const unflushed = new Set<() => void>()

function flushAll(): void {
  for (const flush of unflushed) flush()
}

/**
 * Makes a listener for `onEvent` that logs a breaker's or budget's change at once, and sums up calls once an interval.
 * While all calls succeed at their first attempt it writes nothing.
 *
 * @example
 * const orders = policy({ name: 'orders', onEvent: eventLogger({ logger: pino() }) })
 */
export function eventLogger(options: LogOptions = {}): EventLogger {
  checkOptions(options, RULES)
  const { logger = console, summaryMs = 10_000, clock = systemClock } = options
  let summaries = new Map<string, Summary>()
  let changesLogged: Change[] = []
  let startedAt = 0
  let cancelTimer = () => {}

  function write({ level, fields, message }: LogLine): void {
    try {
      // A name may hold anything, and must not be able to start a line of its own.
      if (logger === console) console[level](`stormless: ${JSON.stringify(message).slice(1, -1)}`)
      else logger[level](fields, message)
    } catch {
      // This may run in a timer, where a broken logger would end the process.
    }
  }

  function startInterval(): void {
    startedAt = clock.now()
    cancelTimer = clock.setTimer(flush, summaryMs, true)
    if (unflushed.size === 0) process.on('exit', flushAll)
    unflushed.add(flush)
  }

  function summaryOf(name: string): Summary {
    const known = summaries.get(name)
    if (known) return known
    if (summaries.size === 0) startInterval()
    if (summaries.size >= MAX_NAMES && name !== OTHER) return summaryOf(OTHER)
    const summary = new Summary(name)
    summaries.set(name, summary)
    return summary
  }

  function flush(): void {
    const eventful = [...summaries.values()].filter(({ isEventful }) => isEventful)
    summaries = new Map()
    changesLogged = []
    cancelTimer()
    if (unflushed.delete(flush) && unflushed.size === 0) process.off('exit', flushAll)
    for (const summary of worstOf(eventful)) write(summary.line(clock.now() - startedAt))
  }

  function hear(event: PolicyEvent): void {
    const summary = summaryOf(event.name)
    if (event.type === 'call') return summary.addCall(event)
    if (!hasRoom(changesLogged, event)) return summary.hold(event)
    changesLogged.push(event)
    write(changeLine(event))
  }

  return Object.assign(hear, { flush })
}

/** Replicas' breakers flap early in an outage, and must leave lines for the graver changes that follow. */
function hasRoom(logged: readonly Change[], change: Change): boolean {
  if (logged.length >= MAX_CHANGES) return false
  if (replicaOf(change)) return logged.filter(replicaOf).length < MAX_REPLICA_CHANGES
  const same = logged.filter((each) => each.name === change.name && subjectOf(each) === subjectOf(change))
  return same.length < MAX_CHANGES_EACH
}

/** Those with the most failures keep their own line, and the rest share one. */
function worstOf(summaries: Summary[]): Summary[] {
  if (summaries.length <= MAX_SUMMARIES) return summaries
  const rank = (summary: Summary) => (summary.name === OTHER ? -1 : summary.failed)
  const sorted = summaries.toSorted((a, b) => rank(b) - rank(a))
  const rest = new Summary(OTHER)
  for (const summary of sorted.splice(MAX_SUMMARIES - 1)) rest.absorb(summary)
  return [...sorted, rest]
}

/**
 * Logs every policy in the process as `eventLogger` does. The returned function writes what is pending, and stops.
 *
 * @example
 * logEvents({ logger: pino() })
 */
export function logEvents(options?: LogOptions): () => void {
  const log = eventLogger(options)
  const unsubscribe = subscribe(log)
  return () => {
    unsubscribe()
    log.flush()
  }
}
