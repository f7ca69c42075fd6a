// Where nginx would look for a file. That is refused, but for ACME tokens and the pages that nginx comes with.
import { readdirSync } from 'node:fs'
import { fail } from '../error.ts'
import { ACME_PATH } from '../path.ts'
import type { RouteInput } from '../schema.ts'
import { accessRules } from './admission.ts'
import type { Location } from './context.ts'
import type { Directive } from './parse.ts'
import { withConstants } from './variables.ts'

const STOCK_ERROR_PAGE = /^\/(50x|40x|404)\.html$/
const NOT_FOUND = { respond: { status: 404 } }

export const noFiles = (directive: Directive, why = ''): never =>
  fail(directive, `"${directive.name}" is not supported: the gateway serves no files${why}`)

export const isStockErrorPage = ({ match }: Location) => STOCK_ERROR_PAGE.test(match.exact ?? match.path ?? '')

export function checkErrorPages({ scope, notes, blockers }: Location): void {
  blockers.each(scope.all('error_page'), (directive) => {
    const { args } = directive
    if (!STOCK_ERROR_PAGE.test(args.at(-1) ?? '') || !args.slice(0, -1).every((status) => /^[45]\d\d$/.test(status))) {
      noFiles(directive, ', and accepts this only for the stock /50x.html and /404.html')
    }
    notes.add('difference', directive, 'error_page: errors keep their status, with problem+json in place of the page')
  })
}

/** For a location that neither proxies nor returns. */
export function fileRoute(location: Location): Partial<RouteInput> {
  const { scope, notes } = location
  if (accessRules(location)?.[0]?.deny === 'all' || isStockErrorPage(location)) return NOT_FOUND
  const root = scope.one('alias') ?? scope.one('root')
  const [tryFiles] = scope.own('try_files')
  if (root && isForTokens(location)) {
    if (tryFiles && !/^\$uri( \$uri\/)? =404$/.test(tryFiles.args.join(' '))) noFiles(tryFiles, ' but ACME tokens')
    return { acmeDirectory: tokenDirectory(location, root) }
  }
  if (tryFiles && tryFiles.args.at(-1) !== '=404') location.blockers.attempt(() => noFiles(tryFiles))
  if (root && !isPlaceholder(root)) noFiles(root, ', and some paths here have no proxy_pass or return')
  if (root || scope.directive.name === 'location') {
    const message = "the gateway serves no files, not even nginx's welcome page: this answers 404"
    notes.add('difference', scope.directive, message)
  }
  return NOT_FOUND
}

function isForTokens({ match: { path, regex } }: Location): boolean {
  if (path !== undefined) return path.startsWith('/.well-known') && ACME_PATH.startsWith(path)
  return !!regex?.replaceAll('\\', '').includes('well-known') && new RegExp(regex).test(`${ACME_PATH}token`)
}

function tokenDirectory({ scope, match, bindings, notes }: Location, root: Directive): string {
  const written = withConstants(root.args[0] ?? '', bindings)
  if (!/^\/[^$]*$/.test(written))
    fail(root, `the "${root.name}" of ACME tokens must be an absolute path with no variable`)
  if (!(match.path ?? match.regex)?.replaceAll('\\', '').includes('acme-challenge')) {
    notes.add('difference', scope.directive, 'of the files in /.well-known, only ACME tokens are served')
  }
  if (root.name === 'root') return written.replace(/\/$/, '') + ACME_PATH
  if (match.path === undefined) fail(root, '"alias" is not supported under a regular expression; use "root"')
  return written + ACME_PATH.slice(match.path.length)
}

function isPlaceholder({ name, args: [directory] }: Directive): boolean {
  if (name !== 'root' || directory !== '/var/www/html') return false
  try {
    return readdirSync(directory).every((file) => file === 'index.nginx-debian.html')
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ENOENT'
  }
}
