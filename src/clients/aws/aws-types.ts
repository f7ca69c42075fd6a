// As much of the SDK's middleware interface as we use.

export interface AwsArguments {
  /** The command's own, when a command is being sent. */
  readonly middlewareStack?: unknown
  readonly request: {
    readonly method: string
    readonly protocol: string
    readonly hostname: string
    readonly port?: number
    readonly headers: Record<string, string>
    readonly body?: unknown
  }
}

export interface AwsResponse {
  readonly statusCode: number
  readonly headers: Record<string, string>
  readonly body?: unknown
}

export interface AwsResult {
  readonly response: AwsResponse
  readonly output: { $metadata?: object }
}

export type AwsHandler = (args: AwsArguments) => Promise<AwsResult>

export interface AwsContext {
  readonly commandName?: string
  readonly __smithy_context?: { readonly abortSignal?: AbortSignal }
}
