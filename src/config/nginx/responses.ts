import { readdirSync } from 'node:fs'
import { extname } from 'node:path/posix'
import { fail } from '../error.ts'
import type { RouteInput } from '../schema.ts'
import { absolute, type Location } from './context.ts'
import { addedHeaders } from './headers.ts'
import type { Directive } from './parse.ts'
import { toTemplate } from './variables.ts'

const REDIRECTS = [301, 302, 303, 307, 308]
const CLOSE = 444

export function returned(location: Location, directive: Directive): Partial<RouteInput> {
  const [first = '', second] = directive.args
  const bareUrl = second === undefined && /^(https?:\/\/|\$scheme)/.test(first)
  if (!bareUrl && !/^[2-5]\d\d$/.test(first)) fail(directive, `"${first}" is not a status from 200 to 599, nor a URL`)
  const status = bareUrl ? 302 : Number(first)
  const text = toTemplate(directive, bareUrl ? first : (second ?? ''), location.bindings)
  if (status === CLOSE && !text) return { respond: 'close' }
  if (REDIRECTS.includes(status)) return { respond: { status, location: absolute(location.scope, text) } }
  if (status === 204 || status === 304 || (status >= 400 && !text)) return { respond: { status } }

  // nginx would send two Content-Type headers. The added one is what the writer meant.
  const added = addedHeaders(location) ?? []
  const type = added.find(({ name }) => name.toLowerCase() === 'content-type')
  const others = added.filter((header) => header !== type)
  return {
    respond: { status, body: text, type: type?.value ?? contentType(location) },
    addHeaders: others.length > 0 ? others : undefined,
  }
}

function contentType({ scope, match }: Location): string {
  const extension = extname(match.path ?? match.exact ?? '')
    .slice(1)
    .toLowerCase()
  const types = extension ? scope.all('types').flatMap(({ block = [] }) => block) : []
  return types.findLast(({ args }) => args.includes(extension))?.name ?? scope.value('default_type') ?? 'text/plain'
}

/** Where nginx would look for a file. That is refused, unless all that it could find is its own welcome page. */
export function noFiles({ scope, notes }: Location): Partial<RouteInput> {
  const root = scope.one('root')
  const [tryFiles] = scope.own('try_files')
  if (tryFiles && tryFiles.args.at(-1) !== '=404')
    fail(tryFiles, '"try_files" is not supported: the gateway serves no files')
  if (root && !isPlaceholder(root.args[0])) {
    fail(root, `"root" is not supported: the gateway serves no files, and some paths here have no proxy_pass or return`)
  }
  if (root || scope.directive.name === 'location') {
    notes.add(
      'difference',
      scope.directive,
      "the gateway serves no files, not even nginx's welcome page: this answers 404",
    )
  }
  return { respond: { status: 404 } }
}

function isPlaceholder(root: string | undefined): boolean {
  if (root !== '/var/www/html') return false
  try {
    return readdirSync(root).every((file) => file === 'index.nginx-debian.html')
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ENOENT'
  }
}
