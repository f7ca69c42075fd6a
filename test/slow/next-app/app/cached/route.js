import { guarded } from '../../stormless.js'

// Next.js runs this while it builds.
export const dynamic = 'force-static'
export const GET = guarded(() => new Response(crypto.randomUUID()))
