import type { Spans } from './spans.ts'

/** Loads OpenTelemetry only if the environment names somewhere for spans to go. */
export async function startTracing(warn: (message: string) => void, env = process.env): Promise<Spans | undefined> {
  const isWanted = env.OTEL_TRACES_EXPORTER || env.OTEL_EXPORTER_OTLP_TRACES_ENDPOINT || env.OTEL_EXPORTER_OTLP_ENDPOINT
  if (!isWanted || env.OTEL_TRACES_EXPORTER === 'none' || env.OTEL_SDK_DISABLED?.toLowerCase() === 'true') return
  try {
    const { Spans } = await import('./spans.ts')
    return new Spans()
  } catch (error) {
    // These variables are often set for a whole cluster, and must not keep a gateway from serving.
    const install = 'npm install @opentelemetry/sdk-node @opentelemetry/api'
    warn(`No spans are sent, though OTEL_* asks for them. They need: ${install}. ${(error as Error).message}`)
  }
}
