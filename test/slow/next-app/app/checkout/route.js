import { notFound, redirect } from 'next/navigation'
import { guarded, keyed } from '../../stormless.js'

export const POST = guarded(
  keyed(async (request) => ((await request.json()).path ? redirect(`/thanks;${crypto.randomUUID()}`) : notFound())),
)
