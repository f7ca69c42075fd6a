import { readFileSync, statSync } from 'node:fs'
import { type FilePosition, fail } from './error.ts'

const MAX_FILE_BYTES = 1024 * 1024

/** Bytes of another encoding do no harm in a comment, so each reader looks for them in what it keeps. */
export const isGarbled = (text: string) => text.includes('\ufffd')
export const NOT_UTF8 = 'this line is not UTF-8 text; save the file as UTF-8'
export const NO_BREAK_SPACE = 'this line has a no-break space; type an ordinary one in its place'

/** Reads a UTF-8 file of bounded size. A failure is reported at `from`, the place that named the file. */
export function readTextFile(file: string, from?: FilePosition): string {
  try {
    const stats = statSync(file)
    if (!stats.isFile()) throw new Error('it is not a regular file')
    if (stats.size > MAX_FILE_BYTES) throw new Error('it is larger than the limit of 1 MiB')
    const text = new TextDecoder().decode(readFileSync(file)).replace(/\r\n?/g, '\n')
    if (text.includes('\0')) throw new Error('it is not UTF-8 text; save it as UTF-8')
    return text
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException
    return fail(
      from ?? { file },
      `cannot read ${from ? file : 'the file'}: ${code === 'ENOENT' ? 'it does not exist' : message}`,
    )
  }
}
