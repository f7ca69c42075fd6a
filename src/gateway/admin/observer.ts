import type { Logger } from 'pino'
import type { GatewayConfig } from '../../config/types.ts'
import type { PolicyEvent } from '../../engine/events.ts'
import { type EventLogger, eventLogger } from '../../telemetry/log.ts'
import type { GatewayOptions } from '../gateway.ts'
import type { Access } from '../server/handler.ts'
import { droppedLogLines, logAccess, openLog } from './log.ts'
import { countAccess, countEvent, emptyTally, type Tally } from './tally.ts'

/** Logs and counts for one serving process. The gateway reads its hooks at each reload, and skips those it lacks. */
export class Observer implements GatewayOptions {
  readonly #log: Logger
  #accessLog: Logger | undefined
  #eventLog: EventLogger | undefined
  #tally: Tally | undefined
  #cpu = { user: 0, system: 0 }
  #droppedLogLines = 0

  constructor(config: GatewayConfig) {
    this.#log = openLog(config.log)
    this.configure(config)
  }

  get onEvent() {
    return this.#tally || this.#eventLog ? this.#hearEvent : undefined
  }

  get onAccess() {
    return this.#tally || this.#accessLog ? this.#hearAccess : undefined
  }

  configure({ log, admin }: GatewayConfig): void {
    this.flush()
    this.#log.level = log.level
    const isWritten = this.#log.isLevelEnabled('warn')
    this.#eventLog = isWritten ? eventLogger({ logger: this.#log, summaryMs: log.summaryMs }) : undefined
    // Asking for the access log is enough to get it, whatever the level says of other lines.
    this.#accessLog = log.access ? this.#log.child({}, { level: 'info' }) : undefined
    if (admin) this.#tally ??= emptyTally()
  }

  /** Hands over what has been counted since the last time, so that a worker which dies takes no total with it. */
  takeTally(): Tally {
    const tally = this.#tally ?? emptyTally()
    const cpu = process.cpuUsage()
    tally.cpuSeconds = (cpu.user + cpu.system - this.#cpu.user - this.#cpu.system) / 1e6
    this.#cpu = cpu
    tally.droppedLogLines = droppedLogLines() - this.#droppedLogLines
    this.#droppedLogLines += tally.droppedLogLines
    this.#tally &&= emptyTally()
    return tally
  }

  warn(message: string): void {
    this.#log.warn(message)
  }

  flush(): void {
    this.#eventLog?.flush()
  }

  readonly #hearEvent = (event: PolicyEvent): void => {
    if (this.#tally) countEvent(this.#tally, event)
    this.#eventLog?.(event)
  }

  readonly #hearAccess = (access: Access): void => {
    if (this.#tally) countAccess(this.#tally, access)
    if (this.#accessLog) logAccess(this.#accessLog, access)
  }
}
