// Runs unchanged on Bun, on Deno and in a browser. Each path of the server answers 503 first, then echoes.
export async function smoke({ createFetch, policy, retryInfo, timeLeft, withDeadline }, origin, closedOrigin) {
  const backoff = () => 1
  const fetch = createFetch({ backoff, deadlineMs: 50_000 })
  const seen = async (response) => [response.status, retryInfo(response).attempts, await response.text()]
  const post = { method: 'POST', body: 'charge' }
  let runs = 0
  const writeThenFail = async () => {
    runs++
    await Promise.resolve()
    await fetch(`${origin}/inside`, post)
    throw Object.assign(new Error('down'), { status: 503 })
  }
  await policy({ backoff })
    .retry(writeThenFail)
    .catch(() => {})
  return {
    get: await seen(await fetch(`${origin}/get`)),
    post: await seen(await fetch(`${origin}/post`, post)),
    keyed: await seen(await fetch(new Request(`${origin}/keyed`, post), { idempotencyKey: true })),
    refused: await fetch(closedOrigin).catch((error) => error.reason),
    runs,
    deadline: withDeadline(60_000, timeLeft) <= 60_000,
  }
}

/** For each URL, how often a read and a write are tried when two attempts are allowed. */
export async function countAttempts({ createFetch, retry }, urls) {
  const options = { attempts: 2, backoff: () => 1, deadlineMs: 50_000 }
  const counts = {}
  for (const [name, url] of Object.entries(urls)) {
    const read = retry(async () => (await fetch(url)).text(), options)
    const write = () => createFetch(options)(url, { method: 'POST', body: 'charge' })
    const attempts = (call) => call.catch((error) => error).then((result) => result.attempts ?? 1)
    counts[name] = [await attempts(read), await attempts(write())]
  }
  return counts
}

/** Sends each kind of body on the connection that a read has left open, and gives the outcomes. */
export async function writeAfterRead({ createFetch, outcomeOf }, url) {
  const outcomes = []
  for (const body of ['a', new URLSearchParams('a=1'), Uint8Array.of(97), undefined]) {
    await (await fetch(url)).text()
    await new Promise((resolve) => setTimeout(resolve, 20))
    outcomes.push(await createFetch()(url, { method: 'POST', body }).catch(outcomeOf))
  }
  return outcomes
}
