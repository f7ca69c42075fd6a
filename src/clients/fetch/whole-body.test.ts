// A body arrives whole, or the call fails and nothing is sent.
import { Readable } from 'node:stream'
import axios from 'axios'
import nodeFetch from 'node-fetch'
import nodeFetch2 from 'node-fetch2'
import { expect, test } from 'vitest'
import { faulty } from '../../../test/support/http.ts'
import { createFetch } from '../../index.ts'

test.each([
  [2, nodeFetch2],
  [3, nodeFetch],
])('node-fetch %i is given bytes, and refused a stream', async (_, fetch) => {
  const server = await faulty()
  const put = (body) => createFetch({ fetch })(server.url, { method: 'PUT', body })
  await expect(put(Readable.from(['file']))).rejects.toThrow('cannot send a streamed body')
  await put(Buffer.from('file'))
  expect(server.requests.map(({ body }) => `${body}`)).toEqual(['file'])
})

test("axios's postForm works with the global FormData, and fails with its own", async () => {
  const server = await faulty()
  const post = (env) => axios.create({ adapter: 'fetch', env }).postForm(server.url, { note: 'whole' })
  await expect(post({ fetch: createFetch() })).rejects.toThrow('global FormData')
  await post({ fetch: createFetch(), FormData })
  expect(server.requests.map(({ body }) => `${body}`)).toEqual([expect.stringContaining('name="note"\r\n\r\nwhole')])
})

test('an object that fetch would turn into its name is refused', async () => {
  const server = await faulty()
  for (const body of [{ amount: 5 }, new Map(), Promise.resolve('text'), axios.toFormData({ note: 'whole' })]) {
    await expect(createFetch()(server.url, { method: 'POST', body })).rejects.toThrow(
      'would be sent as the text "[object',
    )
  }
  expect(server.received).toBe(0)
})
