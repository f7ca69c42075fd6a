export { type AwsOptions, retryPlugin } from './clients/aws/retry-plugin.ts'
