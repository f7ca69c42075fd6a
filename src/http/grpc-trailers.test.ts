import { expect, test } from 'vitest'
import { writeVerdict } from '../failures/advice.ts'
import { meaningOfGrpc } from '../failures/grpc-status.ts'
import { SHED } from '../guard/answers.ts'
import { grpcRefusal, writeGrpcVerdict } from './grpc-trailers.ts'

const PUSHBACK = 'grpc-retry-pushback-ms'
const reader = (trailers) => (name) => trailers[name]
const meaning = (code, trailers = {}, transient) => meaningOfGrpc(code, reader(trailers), transient)
const codesThat = (holds) => Array.from({ length: 18 }, (_, code) => code).filter((code) => holds(meaning(code)))

test("two codes are transient, and the server's own errors count against it", () => {
  expect(codesThat(({ failure }) => failure)).toEqual([4, 14])
  expect(codesThat(({ fault }) => fault)).toEqual([2, 12, 13, 15, 17])
  expect(meaning(14).failure).toMatchObject({ kind: 'error', outcome: 'unknown', verdict: 'now' })
  expect([meaning(10, {}, true).failure.kind, meaning(14, {}, false).failure]).toEqual(['conflict', undefined])
})

test('RESOURCE_EXHAUSTED is a rate limit only if it names a wait', () => {
  expect(meaning(8, { [PUSHBACK]: '250' }).failure).toMatchObject({ kind: 'throttled', retryAfterMs: 250 })
  expect(meaning(8, { [PUSHBACK]: '-1' }).failure).toBeUndefined()
})

test.each(['-1', 'soon', '', '1.5'])('a pushback of "%s" forbids a retry', (pushback) => {
  expect(meaning(14, { [PUSHBACK]: pushback }).failure.verdict).toBe('never')
})

test.each(['now', 'later', 'never'])('the verdict %s survives the trailers, and a worse one stays', (verdict) => {
  const trailers = writeGrpcVerdict(verdict)
  expect(meaning(14, trailers).failure.verdict).toBe(verdict)
  expect(trailers[PUSHBACK]).toBe(verdict === 'now' ? undefined : '-1')
  expect(meaning(14, writeGrpcVerdict(verdict, reader({ [PUSHBACK]: '-1' }))).failure.verdict).toBe('never')
  expect(writeGrpcVerdict(verdict, reader({ [PUSHBACK]: '50' }))[PUSHBACK]).toBe(verdict === 'now' ? '50' : '-1')
})

test('a refusal means what it does over HTTP', () => {
  const shed = grpcRefusal(SHED.status, '100% busy', SHED.headers)
  expect(shed).toMatchObject({ 'grpc-status': '14', 'grpc-message': '100%25%20busy', [PUSHBACK]: '1000' })
  expect(shed).not.toHaveProperty('content-type')
  expect(meaning(14, shed).failure).toMatchObject({ kind: 'overloaded', outcome: 'failed', retryAfterMs: 1000 })
  expect(grpcRefusal(504, '', writeVerdict('later'))).toMatchObject({ 'grpc-status': '4', [PUSHBACK]: '-1' })
})
