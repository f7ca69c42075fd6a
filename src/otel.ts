export { type InstrumentOptions, instrument } from './telemetry/otel.ts'
