import { Command } from 'commander'
import { ConfigError } from '../config/error.ts'
import type { RunOptions } from '../gateway/process/run.ts'
import { between } from './numbers.ts'

const EXAMPLES = `
Examples:
  stormless gateway gateway.yaml
  stormless gateway /etc/nginx/nginx.conf --listen 8080 --admin 9901

SIGHUP reloads the file. SIGTERM, SIGQUIT or Ctrl-C finishes the requests in flight and exits; a second one exits at once.
Exit status: 0 after a drain, 2 if the file or an option is wrong, 1 if it cannot start for another reason.`

export const gatewayCommand = new Command('gateway')
  .description('run a reverse proxy that retries and fails over safely')
  .argument('<file>', 'a .yaml or .json file, or an nginx file')
  .option('--listen <address>', "replace the address of the file's only listener")
  .option('--admin <address>', "serve the status page, /metrics and /readyz here, in place of the file's `admin`")
  .option(
    '--drain-delay-ms <ms>',
    'on SIGTERM or SIGQUIT, fail /readyz and serve this long before the drain',
    between(0, 600_000),
    0,
  )
  .addHelpText('after', EXAMPLES)
  .action(async (file: string, options: RunOptions, command: Command) => {
    const { runGateway } = await import('../gateway/process/run.ts')
    await runGateway(file, options).catch((error: Error) => {
      if (error instanceof ConfigError) command.error(error.message, { exitCode: 2 })
      command.error(`The gateway cannot start: ${error.message}`)
    })
  })
