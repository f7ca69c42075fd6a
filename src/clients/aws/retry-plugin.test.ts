// What is the AWS SDK's own. The rules that it shares with the other clients are tested in http/clients.test.ts.
import { Readable } from 'node:stream'
import { GetObjectCommand, PutObjectCommand, S3Client } from '@aws-sdk/client-s3'
import { ListQueuesCommand, ReceiveMessageCommand, SendMessageCommand, SQSClient } from '@aws-sdk/client-sqs'
import { getSignedUrl } from '@aws-sdk/s3-request-presigner'
import { expect, test } from 'vitest'
import { awsClient } from '../../../test/support/clients.ts'
import { refused, settled } from '../../../test/support/engine.ts'
import { faulty, serve } from '../../../test/support/http.ts'
import { retryPlugin } from '../../aws.ts'
import { policy } from '../../index.ts'
import { VirtualClock } from '../../lab/virtual-clock.ts'

const backoff = () => 0
const sqs = (url, options) => awsClient(SQSClient, url, retryPlugin({ backoff, ...options }))
const message = (url) => new SendMessageCommand({ QueueUrl: url, MessageBody: 'charge' })
const OBJECT = { Bucket: 'b', Key: 'k' }

async function failingOnce(status, __type, headers) {
  const requests = []
  const { url } = await serve((request, response) => {
    if (requests.push(request.headers) > 1) response.end('{}')
    else if (status) response.writeHead(status, headers).end(JSON.stringify({ __type }))
    else response.destroy()
  })
  return { url, requests }
}

test.each([
  [400, 'ThrottlingException', 2],
  [400, 'RequestTimeout', 2],
  [500, 'InternalError', 2],
  [0, 'a dropped connection', 2],
  [400, 'QueueDoesNotExist', 1],
  [501, 'NotImplemented', 1],
])('%i %s is retried just when the SDK alone would', async (status, type, sent) => {
  const [ours, alone] = [await failingOnce(status, type, { 'retry-after-ms': 1 }), await failingOnce(status, type)]
  const results = await Promise.all([
    settled(sqs(ours.url).send(message(ours.url))),
    settled(awsClient(SQSClient, alone.url).send(message(alone.url))),
  ])
  expect([ours.requests.length, alone.requests.length]).toEqual([sent, sent])
  expect(results.map(({ name, $metadata }) => [name, $metadata.attempts])).toEqual(
    Array(2).fill([results[1].name, sent]),
  )
})

test('each attempt is signed afresh, by a clock that the SDK has corrected', async () => {
  const date = new Date(Date.now() + 86_400_000)
  const { url, requests } = await failingOnce(403, 'RequestTimeTooSkewed', { date: date.toUTCString() })
  await sqs(url).send(message(url))
  expect(requests[1]['x-amz-date'] > requests[0]['x-amz-date']).toBe(true)
  expect(requests[1].authorization).not.toBe(requests[0].authorization)
  expect(requests[1].authorization).not.toContain('request-attempt')
  expect(requests.map((headers) => headers['amz-sdk-request'])).toEqual(['attempt=1; max=5', 'attempt=2; max=5'])
})

test('the code around a write does not repeat it, as it may a read', async () => {
  const server = await faulty({ body: '{}' })
  const client = sqs(server.url)
  const around = (command) =>
    settled(policy({ backoff, attempts: 3 }).retry(() => client.send(command).then(() => Promise.reject(refused()))))
  expect([(await around(message(server.url))).reason, server.received]).toEqual(['unsafe', 1])
  expect([(await around(new ListQueuesCommand())).reason, server.received]).toEqual(['attempts', 4])
})

test('the default deadline does not cut a long poll', async () => {
  const clock = new VirtualClock()
  const server = await faulty({ clock, body: '{}', latencyMs: 20_000 })
  const call = sqs(server.url, { clock }).send(new ReceiveMessageCommand({ QueueUrl: server.url, WaitTimeSeconds: 20 }))
  await server.waitFor(1)
  await clock.advance(20_000)
  expect([(await call).$metadata.attempts, server.requests[0].headers['request-timeout-ms']]).toEqual([1, undefined])
})

test.each([
  ['bytes', () => 'charge', 2],
  ['a stream', () => Readable.from([Buffer.from('charge')]), 1],
])('an upload of %s is retried as the SDK would', async (_, body, sent) => {
  const server = await faulty({ script: [503] })
  const s3 = awsClient(S3Client, server.url, retryPlugin({ backoff }))
  await settled(s3.send(new PutObjectCommand({ ...OBJECT, Body: body(), ContentLength: 6 })))
  expect(server.requests.map(({ body }) => `${body}`)).toEqual(Array(sent).fill(expect.stringContaining('charge')))
})

test('a presigned URL is the same with the plugin, and is no call', async () => {
  const plugin = retryPlugin()
  const sign = (plugin) =>
    getSignedUrl(awsClient(S3Client, 'http://s3.test', plugin), new GetObjectCommand(OBJECT), { signingDate: 1e9 })
  expect([await sign(plugin), plugin.snapshot()]).toEqual([await sign(), []])
})
