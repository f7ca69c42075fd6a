import { request } from 'node:http'
import { Duplex } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { ResponseParser } from './response-parser.ts'

/** Feeds `text` in reads of the given sizes, through one buffer as a connection does. */
function parse(text, sizes = [Infinity], toHead = false) {
  const seen = { heads: [], body: '', used: 0 }
  const onBody = (bytes) => (seen.body += bytes.toString('latin1'))
  const parser = new ResponseParser({ onHead: (head) => seen.heads.push(head), onBody }, toHead)
  const data = Buffer.alloc(text.length + 20, '\n')
  for (let at = 0, turn = 0; at < text.length && !parser.done; turn++) {
    const length = data.write(text.slice(at, at + sizes[turn % sizes.length]), 'latin1')
    seen.used += parser.read(data, length)
    at += length
  }
  return { ...seen, head: seen.heads[0], done: parser.done, awaitsClose: parser.awaitsClose, trailers: parser.trailers }
}

/** What Node's own client makes of the same bytes. */
function parseWithNode(text) {
  const socket = new Duplex({ read() {}, write: (_chunk, _encoding, done) => done() })
  return new Promise((resolve, reject) => {
    const outgoing = request({ createConnection: () => socket }, (response) => {
      const { statusCode: status, rawHeaders: fields } = response
      const whole = (body) => resolve({ status, fields, body: body.toString('latin1'), trailers: response.rawTrailers })
      buffer(response).then(whole, reject)
    })
    outgoing.on('error', reject).end(() => socket.push(text, 'latin1'))
  })
}

const OK = 'HTTP/1.1 200 OK\r\n'
const CHUNKED = `${OK}Transfer-Encoding: chunked\r\n\r\n`
const bytes = fc
  .uint8Array({ minLength: 1, maxLength: 1500, size: 'large' })
  .map((each) => Buffer.from(each).toString('latin1'))
const field = fc.tuple(fc.stringMatching(/^x-[\w.-]{1,9}$/), fc.stringMatching(/^[ \t]?[!-~\x80-\xff][ -~\xa0]{0,30}$/))
const fields = fc
  .array(field, { maxLength: 60, size: 'max' })
  .map((list) => list.map((pair) => `${pair.join(':')}\r\n`).join(''))
const chunk = fc.tuple(bytes, fc.constantFrom('', '00'), fc.constantFrom('', ';a=b', ';name="a long value"'))
const framed = fc.oneof(
  bytes.map((body) => `Content-Length: ${body.length}\r\n\r\n${body}`),
  fc.tuple(fc.array(chunk), fields).map(([chunks, trailers]) => {
    const body = chunks.map(
      ([data, zeros, extension]) => `${zeros}${data.length.toString(16)}${extension}\r\n${data}\r\n`,
    )
    return `transfer-encoding: Chunked\r\n\r\n${body.join('')}0\r\n${trailers}\r\n`
  }),
)
const interim = fc.constantFrom('', 'HTTP/1.1 100 Continue\r\n\r\n', 'HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n')
const response = fc.tuple(interim, fc.constant(OK), fields, framed).map((parts) => parts.join(''))
const sizes = fc.array(fc.oneof(fc.integer({ min: 1, max: 9 }), fc.integer({ min: 1, max: 9000 })), { minLength: 1 })

test('it reads what Node reads, and stops at the same byte, however the bytes are split', () =>
  fc.assert(
    fc.asyncProperty(response, sizes, async (text, split) => {
      const { heads, head, body, trailers, used } = parse(text + OK, split)
      expect({ status: head.status, fields: head.fields, body, trailers }).toEqual(await parseWithNode(text))
      expect([heads.length, used]).toEqual([1, text.length])
    }),
    { seed: 1, numRuns: 200 },
  ))

test('damage gives an error of its own or a response, and the same however the bytes are split', () => {
  const outcome = (text, split) => {
    try {
      return parse(text, split)
    } catch (error) {
      return expect(error.code).toBe('ERR_BAD_RESPONSE') && undefined
    }
  }
  const edit = fc.tuple(fc.nat(), fc.constantFrom('', '\r', '\n', ' ', ':', '0', 'f', '\0', '-'))
  const sample = `${CHUNKED}3;a\r\nabc\r\n10\r\n${'x'.repeat(16)}\r\n0\r\nA: b\r\n\r\n`
  const damaged = fc
    .array(edit, { minLength: 1, maxLength: 3 })
    .map((edits) =>
      edits.reduce(
        (text, [at, put]) => text.slice(0, at % text.length) + put + text.slice((at % text.length) + 1),
        sample,
      ),
    )
  fc.assert(
    fc.property(damaged, sizes, (text, split) => void expect(outcome(text, split)).toEqual(outcome(text))),
    { seed: 1, numRuns: 2000 },
  )
})

test.each([
  ['a repeated, equal length', `${OK}Content-Length: 2\r\ncontent-length: 2\r\n\r\nok`, 'ok'],
  ['a list of equal lengths', `${OK}Content-Length: 2, 2\r\n\r\nok`, 'ok'],
  ['a later minor version', 'HTTP/1.2 200 OK\r\nContent-Length: 2\r\n\r\nok', 'ok'],
  ['bare line feeds', 'HTTP/1.1 200 OK\nContent-Length: 2\n\nok', 'ok'],
  ['no reason phrase', 'HTTP/1.1 200\r\nContent-Length: 2\r\n\r\nok', 'ok'],
  ['a 304 that states a length', 'HTTP/1.1 304 Not Modified\r\nContent-Length: 2\r\n\r\n', ''],
  ['a 204 that states chunks', 'HTTP/1.1 204 No Content\r\nTransfer-Encoding: chunked\r\n\r\n', ''],
])('it accepts %s', (_, text, body) => {
  expect(parse(text)).toMatchObject({ done: true, body })
})

test.each([
  ['another protocol, before its line ends', 'SSH-2.0'],
  ['a status of two digits', 'HTTP/1.1 20 OK\r\n'],
  ['lengths that differ', `${OK}Content-Length: 2\r\nContent-Length: 3\r\n`],
  ...['+2', '-1', '2, 3', '2, 22', '2\v', '0x2', '', '9'.repeat(16)].map((size) => [
    `the length "${size}"`,
    `${OK}Content-Length: ${size}\r\n`,
  ]),
  ['a length and chunks', `${OK}Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n`],
  ['another coding', `${OK}Transfer-Encoding: gzip, chunked\r\n`],
  ['a space before a colon', `${OK}Content-Length : 2\r\n`],
  ['a folded header', `${OK}A: b\r\n c: d\r\n`],
  ['a bare carriage return', `${OK}A: b\rContent-Length: 2\r\n`],
  ['a long head', OK + 'A: b\r\n'.repeat(11_000)],
  ['endless interim answers', 'HTTP/1.1 100 Continue\r\n\r\n'.repeat(3000)],
  ['a chunk longer than its size', `${CHUNKED}1\r\nab\r\n`],
  ['a chunk too large to count', `${CHUNKED}${'f'.repeat(14)}\r\n`],
  ['an endless chunk size', CHUNKED + '0'.repeat(70_000)],
])('it refuses %s', (_, text) => {
  expect(() => parse(text)).toThrow('not valid HTTP')
})

test('the answer to a HEAD ends with its head, and one of no stated length only with its connection', () => {
  expect(parse(`${OK}Content-Length: 2\r\n\r\n`, undefined, true)).toMatchObject({ done: true, head: { length: 2 } })
  expect(parse(`${OK}\r\nsome`)).toMatchObject({ done: false, awaitsClose: true, body: 'some' })
})

test.each([
  ['1.1', '', true],
  ['1.1', 'Connection: a, Close\r\n', false],
  ['1.0', '', false],
  ['1.0', 'Connection: Keep-Alive\r\n', true],
  ['1.1', 'Content-Length: 0\r\n', true],
  ['1.1', 'Content-Length: 2\r\n', false],
  ['1.1', 'Transfer-Encoding: chunked\r\n', false],
])('HTTP/%s with %j keeps its connection: %s', (version, header, persistent) => {
  expect(parse(`HTTP/${version} 204 None\r\n${header}\r\n`).head.persistent).toBe(persistent)
})

test('HTTP/1.0 has no chunks, so an answer in chunks is the last on its connection', () => {
  const text = 'HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n'
  expect(parse(text)).toMatchObject({ done: true, body: 'ok', head: { persistent: false } })
})
