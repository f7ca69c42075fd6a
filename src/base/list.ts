export interface Link<T> {
  previous: T | undefined
  next: T | undefined
}

/** A doubly linked list whose items carry their own links, so any can leave in constant time. */
export class List<T extends Link<T>> {
  first: T | undefined
  last: T | undefined
  size = 0

  push(item: T): void {
    item.previous = this.last
    if (this.last) this.last.next = item
    else this.first = item
    this.last = item
    this.size++
  }

  remove(item: T): void {
    const { previous, next } = item
    if (previous) previous.next = next
    else this.first = next
    if (next) next.previous = previous
    else this.last = previous
    item.previous = item.next = undefined
    this.size--
  }
}
