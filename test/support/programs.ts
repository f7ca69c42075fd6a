// Runs real servers (databases, poolers) on loopback for one test file or benchmark.
import { type ChildProcess, execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { chownSync, existsSync, mkdtempSync, rmSync } from 'node:fs'
import { type AddressInfo, createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'

/** The path of a program on PATH or in one of `alsoIn`. */
export function findProgram(name: string, alsoIn: string[] = []): string | undefined {
  const searched = [...(process.env.PATH ?? '').split(delimiter), ...alsoIn]
  return searched.map((folder) => join(folder, name)).find(existsSync)
}

const reported = new Set<string>()

/** For `describe.skipIf`. Says what is skipped and how to get it; in CI nothing may be skipped. */
export function isInstalled(path: string | undefined, name: string, howToGet: string): boolean {
  if (path) return true
  const message = `${name} is not installed. To get it: ${howToGet}`
  if (process.env.CI === 'true') throw new Error(message)
  if (!reported.has(name)) process.stderr.write(`Skipping the tests that need ${name}. ${message}\n`)
  reported.add(name)
  return false
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address() as AddressInfo
  await once(server.close(), 'close')
  return port
}

/** Spawn options for programs that refuse to run as root. */
export function ordinaryUser(): { uid?: number; gid?: number } {
  if (process.getuid?.() !== 0) return {}
  const id = (flag: string) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }))
  return { uid: id('-u'), gid: id('-g') }
}

const running = new Set<ChildProcess>()
const folders: string[] = []

/** Ends the programs that are still running, and removes every scratch folder. */
export function cleanUp(): void {
  for (const child of running) child.kill('SIGKILL')
  for (const folder of folders.splice(0)) rmSync(folder, { recursive: true, force: true, maxRetries: 5 })
}
process.on('exit', cleanUp)

/** An empty folder that `ordinaryUser()` may write to. It lasts until the test file, or the process, ends. */
export function scratchFolder(name: string): string {
  const folder = mkdtempSync(join(tmpdir(), `stormless-${name}-`))
  folders.push(folder)
  const { uid, gid } = ordinaryUser()
  if (uid !== undefined && gid !== undefined) chownSync(folder, uid, gid)
  return folder
}

/** Resolves once the program prints `ready`, and rejects with its output if it exits first. */
export function launch(program: string, args: string[], ready: RegExp, options = {}): Promise<ChildProcess> {
  const child = spawn(program, args, { stdio: ['ignore', 'pipe', 'pipe'], ...options })
  running.add(child)
  return new Promise((resolve, reject) => {
    let output = ''
    const read = (chunk: Buffer) => {
      output = output.slice(-8000) + chunk
      if (ready.test(output)) resolve(child)
    }
    child.stdout?.on('data', read)
    child.stderr?.on('data', read)
    child.on('error', reject)
    child.on('exit', () => running.delete(child))
    child.on('close', () => reject(new Error(`${program} exited before it was ready:\n${output}`)))
  })
}

/** Another test file can take a port between its choosing and its use, so a clash is tried again. */
export async function onFreePort<T>(start: (port: number) => Promise<T>): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await start(await freePort())
    } catch (error) {
      if (tries === 5 || !/already in use/i.test(String(error))) throw error
    }
  }
}

export async function terminate(child: ChildProcess, signal: NodeJS.Signals = 'SIGKILL'): Promise<void> {
  if (child.exitCode !== null || child.signalCode !== null) return
  const exited = once(child, 'exit')
  child.kill(signal)
  await exited
}
