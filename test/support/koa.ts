// The recipe is taken from the manual, so what is tested is what people copy.
import { readFileSync } from 'node:fs'
import { finished } from 'node:stream'

const manual = readFileSync(new URL('../../docs/reference/frameworks.md', import.meta.url), 'utf8')
const [recipe] = /^const forKoa = .*?^}$/ms.exec(manual)

export const forKoa = new Function('finished', `${recipe}; return forKoa`)(finished)
