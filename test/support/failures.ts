import { expect } from 'vitest'
import { classifyError } from '../../src/failures/classify-error.ts'
import { settled } from './engine.ts'

/** The kind and outcome of the transient failure that `work` rejects with. It must reject. */
export async function failureOf(work) {
  const error = await settled(Promise.resolve(work))
  expect(error).toBeInstanceOf(Error)
  const failure = classifyError(error)
  return failure && `${failure.kind} ${failure.outcome}`
}
