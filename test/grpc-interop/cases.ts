// The cases of gRPC's interoperability test description that a proxy can break: all but those of credentials and
// caching. A proxy reads no message, so they are JSON here, and a payload is a string of that many zeros.
import { status } from '@grpc/grpc-js'

const zeros = (bytes: number) => ({ payload: '0'.repeat(bytes) })
const LARGE = { sizes: [314_159], ...zeros(271_828) }
const SENT = [27_182, 8, 1828, 45_904]
const ASKED = [31_415, 9, 2653, 58_979]
const ROUNDS = SENT.map((bytes, index) => ({ sizes: [ASKED[index]], ...zeros(bytes) }))

export const INITIAL = 'x-grpc-test-echo-initial'
export const TRAILING = 'x-grpc-test-echo-trailing-bin'
const metadata = { [INITIAL]: 'test_initial_metadata_value', [TRAILING]: 'ababab' }
const ODD_MESSAGE = '\t\ntest with whitespace\r\nand Unicode BMP ☺ and non-BMP 😈\t\n'

const call = (method: string, requests: object[], more = {}) => ({
  path: `/grpc.testing.TestService/${method}`,
  requests,
  ...more,
})
const ok = (sizes: number[], more = {}) => ({ code: status.OK, sizes, ...more })
const ending = (method: string, details: string) => [
  call(method, [{ code: status.UNKNOWN, details }]),
  { code: status.UNKNOWN, details },
]

/**
 * What a client does, and what it must see. With `inTurn` it waits for a response after each request, and with `cancel`
 * it cancels where it would have ended its side. Binary metadata is in hex.
 */
export const CASES = {
  empty_unary: [call('EmptyCall', [{}]), ok([0])],
  large_unary: [call('UnaryCall', [LARGE]), ok([314_159])],
  client_compressed_unary: [call('UnaryCall', [LARGE], { compress: true }), ok([314_159])],
  server_compressed_unary: [call('UnaryCall', [{ ...LARGE, compress: true }]), ok([314_159])],
  client_streaming: [call('StreamingInputCall', SENT.map(zeros)), ok([74_922])],
  client_compressed_streaming: [
    call('StreamingInputCall', [27_182, 45_904].map(zeros), { compress: true }),
    ok([73_086]),
  ],
  server_streaming: [call('StreamingOutputCall', [{ sizes: ASKED }]), ok(ASKED)],
  server_compressed_streaming: [
    call('StreamingOutputCall', [{ sizes: [31_415, 92_653], compress: true }]),
    ok([31_415, 92_653]),
  ],
  ping_pong: [call('FullDuplexCall', ROUNDS, { inTurn: true }), ok(ASKED)],
  empty_stream: [call('FullDuplexCall', []), ok([])],
  'custom_metadata, unary': [call('UnaryCall', [LARGE], { metadata }), ok([314_159], { metadata })],
  'custom_metadata, duplex': [call('FullDuplexCall', [LARGE], { metadata }), ok([314_159], { metadata })],
  'status_code_and_message, unary': ending('UnaryCall', 'test status message'),
  'status_code_and_message, duplex': ending('FullDuplexCall', 'test status message'),
  special_status_message: ending('UnaryCall', ODD_MESSAGE),
  unimplemented_method: [call('UnimplementedCall', [{}]), { code: status.UNIMPLEMENTED }],
  unimplemented_service: [
    { path: '/grpc.testing.UnimplementedService/UnimplementedCall', requests: [{}] },
    { code: status.UNIMPLEMENTED },
  ],
  cancel_after_begin: [call('StreamingInputCall', [], { cancel: true }), { code: status.CANCELLED }],
  cancel_after_first_response: [
    call('FullDuplexCall', ROUNDS.slice(0, 1), { inTurn: true, cancel: true }),
    { code: status.CANCELLED, sizes: [31_415] },
  ],
  timeout_on_sleeping_server: [
    call('FullDuplexCall', [zeros(27_182)], { inTurn: true, timeoutMs: 1 }),
    { code: status.DEADLINE_EXCEEDED },
  ],
  'timeout_on_sleeping_server, long enough to reach it': [
    call('FullDuplexCall', [zeros(27_182)], { inTurn: true, timeoutMs: 100 }),
    { code: status.DEADLINE_EXCEEDED },
  ],
}
