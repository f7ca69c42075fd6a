export interface Cancellable {
  cancel(reason: unknown): void
}

// One listener a signal, however many calls share it: Node warns past ten, and searches them all on each change.
const watchers = new WeakMap<AbortSignal, Set<Cancellable>>()

function onAbort(this: AbortSignal): void {
  const targets = watchers.get(this)
  watchers.delete(this)
  for (const target of targets ?? []) target.cancel(this.reason)
}

export function watchAbort(signal: AbortSignal, target: Cancellable): void {
  const targets = watchers.get(signal)
  if (targets) return void targets.add(target)
  watchers.set(signal, new Set([target]))
  signal.addEventListener('abort', onAbort, { once: true })
}

export function unwatchAbort(signal: AbortSignal, target: Cancellable): void {
  const targets = watchers.get(signal)
  if (!targets?.delete(target) || targets.size > 0) return
  watchers.delete(signal)
  signal.removeEventListener('abort', onAbort)
}

/** The reason that a signal carries when time ran out, as the platform's own timeouts name it. */
export const timeoutError = () => new DOMException('The deadline passed', 'TimeoutError')
