export const redirectsAreVisible: boolean = false

export const pageUrl = (): URL | undefined =>
  globalThis.location && new URL(globalThis.document?.baseURI ?? location.href)

export const mayStillBeRead = (_body: ReadableStream): boolean => true

/** A page has no way to. */
export function preventResend(_init: RequestInit): void {}
