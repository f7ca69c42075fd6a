import { Command, Option } from 'commander'
import { ConfigError } from '../config/error.ts'
import { inspectConfig, isNginxFile } from '../config/load.ts'
import { report } from '../config/report.ts'
import { toYaml } from '../config/to-yaml.ts'

const EXAMPLES = `
Examples:
  stormless check gateway.yaml
  stormless check /etc/nginx/nginx.conf
  stormless check /etc/nginx/nginx.conf --yaml > gateway.yaml

Exit status: 0 if the gateway can run the file, 2 if not.`

export const checkCommand = new Command('check')
  .description("validate a gateway's configuration, and show each route's policy and worst-case load")
  .argument('<file>', 'a .yaml or .json file, or an nginx file')
  .option('--listen <address>', "replace the address of the file's only listener")
  .addOption(new Option('--yaml', 'print only the YAML that is equivalent to an nginx file').conflicts('listen'))
  .addHelpText('after', EXAMPLES)
  .action((file: string, { listen, yaml }: { listen?: string; yaml?: boolean }, command: Command) => {
    // Printing a YAML file again would show the secrets that it reads from the environment.
    if (yaml && !isNginxFile(file))
      command.error(`--yaml converts an nginx file, which ${file} is not`, { exitCode: 2 })
    try {
      const { config, input, notes } = inspectConfig(file, { listen })
      process.stdout.write(yaml ? toYaml(input) : `${report(config, notes)}\n\n${file} is valid.\n`)
    } catch (error) {
      if (error instanceof ConfigError) command.error(error.message, { exitCode: 2 })
      throw error
    }
  })
