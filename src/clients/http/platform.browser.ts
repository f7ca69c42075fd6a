export function wasRead(body: object): boolean {
  try {
    return new Response(body as BodyInit).bodyUsed
  } catch {
    return true
  }
}
