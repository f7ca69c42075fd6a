/** Markup that is safe to put in a page as it is. */
export class Html {
  readonly text: string

  constructor(text: string) {
    this.text = text
  }
}

type Content = Html | string | number | false | undefined | readonly Content[]

function render(content: Content): string {
  if (content instanceof Html) return content.text
  if (Array.isArray(content)) return content.map(render).join('')
  if (content === false || content === undefined) return ''
  return String(content).replace(/[&<>"']/g, (char) => `&#${char.charCodeAt(0)};`)
}

/** A template whose values stay text, unless they came from `html` themselves. */
export const html = (parts: TemplateStringsArray, ...values: Content[]) =>
  new Html(parts.map((part, index) => part + render(values[index])).join(''))
