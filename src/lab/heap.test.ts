import fc from 'fast-check'
import { expect, test } from 'vitest'
import { Heap } from './heap.ts'

test('whatever was added and removed, items leave by time, and ties in the order added', () => {
  const entries = fc.array(fc.record({ dueAt: fc.nat(20), removed: fc.boolean() }), { maxLength: 100, size: 'max' })
  const property = fc.property(entries, (items) => {
    const heap = new Heap()
    for (const item of items) heap.add(item)
    for (const item of items) if (item.removed) heap.remove(item)
    const left = []
    for (; heap.first; heap.remove(heap.first)) left.push(items.indexOf(heap.first))
    const expected = items.filter(({ removed }) => !removed).sort((a, b) => a.dueAt - b.dueAt)
    expect(left).toEqual(expected.map((item) => items.indexOf(item)))
  })
  fc.assert(property, { seed: 1 })
})
