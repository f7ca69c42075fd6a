/** Where something was written. */
export interface FilePosition {
  file: string
  line?: number
}

export interface ConfigProblem extends FilePosition {
  message: string
}

/** Readers stop looking once they have found more problems than this. */
export const MAX_PROBLEMS = 50

export const formatPlace = ({ file, line }: FilePosition) => (line ? `${file}:${line}` : file)

/** Control characters from a file must not reach a terminal. */
export const printable = (text: string) =>
  text.replace(/\p{Cc}/gu, (char) =>
    JSON.stringify(char)
      .slice(1, -1)
      .replace(/\p{Cc}/u, '?'),
  )

/** A file that cannot be used. Its message has one `file:line: cause` for each problem. */
export class ConfigError extends Error {
  override name = 'ConfigError'
  readonly problems: ConfigProblem[]

  constructor(problems: ConfigProblem[]) {
    const lines = problems
      .slice(0, MAX_PROBLEMS)
      .map((problem) => printable(`${formatPlace(problem)}: ${problem.message}`.slice(0, 600)))
    if (problems.length > MAX_PROBLEMS) lines.push('and more')
    super(lines.join('\n'))
    this.problems = problems
  }
}

export function fail({ file, line }: FilePosition, message: string): never {
  throw new ConfigError([{ file, line, message }])
}
