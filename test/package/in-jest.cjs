// Runs in a Jest with no configuration, which loads no ES module.
const { policy, timeLeft, withDeadline } = require('stormless')
const { VirtualClock } = require('stormless/testing')

// Only a guard against hangs.
jest.setTimeout(60_000)

test.each(['node', 'hono', 'sql', 'stores', 'log'])('stormless/%s loads', (entry) => {
  expect(Object.keys(require(`stormless/${entry}`))).not.toEqual([])
})

test('a call is retried', async () => {
  const clock = new VirtualClock()
  const work = jest.fn().mockRejectedValueOnce({ status: 503 }).mockResolvedValue('done')
  expect(await clock.run(policy({ clock }).retry(work))).toBe('done')
  expect(withDeadline(60_000, timeLeft)).toBeLessThanOrEqual(60_000)
})

// Jest has an `Error` of its own, so `instanceof` is false for what Node throws.
test("Node's own errors are understood", async () => {
  const server = require('node:net').createServer((socket) => socket.once('data', () => socket.destroy()))
  await new Promise((resolve) => server.unref().listen(0, '127.0.0.1', resolve))
  const read = () => fetch(`http://127.0.0.1:${server.address().port}`)
  await expect(policy({ attempts: 2, backoff: () => 0, deadlineMs: 50_000 }).retry(read)).rejects.toMatchObject({
    attempts: 2,
  })
  server.close()
})
