import type { Draw } from '../../../charts/types.ts'

export type Tone = 'good' | 'warn' | 'bad' | 'plain' | false | undefined
export type Tools = ReturnType<typeof createTools>

/** Runs in the browser, where it arrives as source text. So it may use nothing from outside its own body. */
export function createTools({ format }: Draw) {
  function fill<E extends HTMLElement>(element: E, content: string | (Node | string)[], tone?: Tone): E {
    const next = element.cloneNode() as E
    next.append(...[content].flat())
    // Leaving alone what has not changed keeps a selection, and keeps a screen reader from repeating it.
    if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes)
    if (tone) element.dataset.tone = tone
    else delete element.dataset.tone
    return element
  }

  /** Makes these the children, in this order. An element that is moved loses focus, so the others move around it. */
  function arrange(parent: HTMLElement, children: HTMLElement[]): void {
    for (const child of [...parent.childNodes]) if (!children.includes(child as HTMLElement)) child.remove()
    for (const [index, child] of children.entries()) {
      const isFocused = child.contains(document.activeElement)
      while (parent.children[index] !== child) {
        const other = parent.children[index] ?? null
        if (isFocused) parent.append(other as Element)
        else parent.insertBefore(child, other)
      }
    }
  }

  return {
    fill,
    arrange,
    make: (tag: string, content: string | (Node | string)[], tone?: Tone) =>
      fill(document.createElement(tag), content, tone),
    slot: (within: ParentNode, name: string) => within.querySelector(`[data-slot="${name}"]`) as HTMLElement,
    copyOf: (template: string) =>
      document.importNode((document.getElementById(template) as HTMLTemplateElement).content, true)
        .firstElementChild as HTMLElement,
    count: (value: number) => (value < 10_000 ? value.toLocaleString('en') : format(value, 'count')),
    rate: (value: number) => format(value, 'rate'),
    time: (ms: number | null) => (ms === null ? '–' : format(ms, 'ms')),
    // Rounded down, so that 100% means all.
    share: (value: number | null) => (value === null ? '–' : `${Math.floor(value * 1000 + 1e-6) / 10}%`),
    clock: (at: number) => new Date(at).toLocaleTimeString('en-GB'),
  }
}
