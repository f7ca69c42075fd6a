import { cookies } from 'next/headers'
import { callLeaf, guarded, keyed } from '../../stormless.js'

export const POST = guarded(
  keyed(async (request) => {
    const { path } = await request.json()
    await callLeaf(path, 'POST')
    ;(await cookies()).set('receipt', 'secret')
    return Response.json({ key: request.idempotency.key, id: crypto.randomUUID() }, { status: 201 })
  }),
)
