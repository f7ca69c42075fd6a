import { type FilePosition, formatPlace } from '../error.ts'

export interface Note {
  /** `tuning`: a directive that has no effect here. `difference`: behaviour that changes. `hazard`: a risk in the file. */
  kind: 'tuning' | 'difference' | 'hazard'
  message: string
  /** Every line that it applies to. */
  places: string[]
}

/** What the reader of a file should be told, each thing once however many lines cause it. */
export class Notes {
  readonly #notes = new Map<string, { kind: Note['kind']; places: Set<string> }>()

  add(kind: Note['kind'], place: FilePosition | undefined, message: string): void {
    const note = this.#notes.get(message) ?? { kind, places: new Set() }
    if (place) note.places.add(formatPlace(place))
    this.#notes.set(message, note)
  }

  list(): Note[] {
    return [...this.#notes].map(([message, { kind, places }]) => ({ kind, message, places: [...places] }))
  }
}
