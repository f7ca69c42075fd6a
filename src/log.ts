export { type EventLogger, eventLogger, type Logger, type LogOptions, logEvents } from './telemetry/log.ts'
export { subscribe } from './telemetry/subscribe.ts'
