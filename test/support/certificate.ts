import { execFileSync } from 'node:child_process'
import { join } from 'node:path'

/** Writes a self-signed certificate for `name` into `folder`, as NAME.pem and NAME.key, and returns the paths. */
export function writeCertificate(folder: string, name: string, extra: string[] = []) {
  const [cert, key] = ['pem', 'key'].map((extension) => join(folder, `${name}.${extension}`))
  const options = `-x509 -nodes -newkey rsa:2048 -subj /CN=${name} -addext subjectAltName=DNS:${name}`.split(' ')
  execFileSync('openssl', ['req', ...options, ...extra, '-out', cert, '-keyout', key], { stdio: 'pipe' })
  return { cert, key }
}
