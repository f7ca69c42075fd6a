import { setFlagsFromString } from 'node:v8'

/** Suit V8's garbage collector to a proxy, which keeps little and passes much. Only for a process that is all ours. */
const HEAP_FLAGS = [
  // After a busy start V8 often decides that some of a request's objects are long-lived, and makes them in the old
  // generation from then on. They keep the rest of each request alive, and collecting it all costs far more.
  '--no-allocation-site-pretenuring',
  // Bodies count toward the heap's limit, which for a small heap is so near that full collections would never stop.
  '--heap-growing-percent=300',
]

export function tuneHeap(): void {
  for (const flag of HEAP_FLAGS) setFlagsFromString(flag)
}
