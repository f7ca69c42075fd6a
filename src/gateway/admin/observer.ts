import type { GatewayConfig } from '../../config/types.ts'
import type { PolicyEvent } from '../../engine/events.ts'
import { type EventLogger, eventLogger } from '../../telemetry/log.ts'
import type { GatewayOptions } from '../gateway.ts'
import type { WatchCall } from '../proxy/watcher.ts'
import type { Access } from '../server/handler.ts'
import { Counter } from './counter.ts'
import type { Figures } from './figures.ts'
import { droppedLogLines, GatewayLog, logAccess } from './log.ts'
import type { Spans } from './spans.ts'

/** Logs, counts and traces for one serving process. The gateway reads its hooks at each reload, and skips those it lacks. */
export class Observer implements GatewayOptions {
  readonly #log: GatewayLog
  readonly #counter: Counter | undefined
  readonly #spans: Spans | undefined
  #accessLog: GatewayLog | undefined
  #eventLog: EventLogger | undefined
  #cpu = { user: 0, system: 0 }
  #droppedLogLines = 0

  constructor(config: GatewayConfig, spans?: Spans) {
    this.#log = new GatewayLog(config.log.level)
    this.#counter = config.admin && new Counter()
    this.#spans = spans
    this.configure(config)
  }

  get onCall() {
    return this.#counter || this.#spans ? this.#watch : undefined
  }

  get onEvent() {
    return this.#counter || this.#eventLog ? this.#hearEvent : undefined
  }

  get onAccess() {
    return this.#counter || this.#spans || this.#accessLog ? this.#hearAccess : undefined
  }

  configure({ log }: GatewayConfig): void {
    this.#eventLog?.flush()
    this.#log.level = log.level
    const isWritten = this.#log.writes('warn')
    this.#eventLog = isWritten ? eventLogger({ logger: this.#log, summaryMs: log.summaryMs }) : undefined
    // Asking for the access log is enough to get it, whatever the level says of other lines.
    this.#accessLog = log.access ? new GatewayLog('info') : undefined
  }

  /** What has been counted since the last time. */
  take(): Pick<Figures, 'tally' | 'slowness'> {
    const { tally, slowness } = (this.#counter ?? new Counter()).take()
    const cpu = process.cpuUsage()
    tally.cpuSeconds = (cpu.user + cpu.system - this.#cpu.user - this.#cpu.system) / 1e6
    this.#cpu = cpu
    tally.droppedLogLines = droppedLogLines() - this.#droppedLogLines
    this.#droppedLogLines += tally.droppedLogLines
    return { tally, slowness }
  }

  warn(message: string): void {
    this.#log.warn({}, message)
  }

  async close(): Promise<void> {
    this.#eventLog?.flush()
    await this.#spans?.close()
  }

  readonly #watch: WatchCall = (start) => {
    const counted = this.#counter?.watch(start)
    const traced = this.#spans?.watch(start.request)
    if (!traced) return counted as NonNullable<typeof counted>
    return {
      onAttempt: (server, headers) => traced.onAttempt(server, counted?.onAttempt(server, headers) ?? headers),
      onEnd(report) {
        counted?.onEnd(report)
        traced.onEnd(report)
      },
    }
  }

  readonly #hearEvent = (event: PolicyEvent): void => {
    this.#counter?.onEvent(event)
    this.#eventLog?.(event)
  }

  readonly #hearAccess = (access: Access): void => {
    this.#counter?.onAccess(access)
    const traceId = this.#spans?.end(access)
    if (this.#accessLog) logAccess(this.#accessLog, access, traceId)
  }
}
