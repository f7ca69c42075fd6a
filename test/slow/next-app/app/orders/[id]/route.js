import { notFound } from 'next/navigation'
import { callLeaf, guarded } from '../../../stormless.js'

export const GET = guarded(async (request, { params }) => {
  const { id } = await params
  if (id === 'missing') notFound()
  return Response.json({ id, leaf: await callLeaf(`/${id}`, request.nextUrl.searchParams.get('method') ?? 'GET') })
})
