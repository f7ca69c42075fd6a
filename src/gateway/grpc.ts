// What the gateway itself needs to know of gRPC, which is otherwise HTTP/2 with trailers.
import { STATUS_CODES } from 'node:http'
import { GRPC_CODE, GRPC_STATUS } from '../failures/grpc-status.ts'
import { grpcRefusal } from '../http/grpc-trailers.ts'
import { findHeader, type HeaderList, joinRepeats } from './header-list.ts'
import { type Problem, proxyStatus } from './problem.ts'

export const GRPC_TYPE = 'application/grpc'

/** Not gRPC-Web, which has its status in the body. */
export const isGrpcType = (contentType: string | undefined) => /^application\/grpc($|[+;])/i.test(contentType ?? '')

/** The code among these headers or trailers, if they end a call. */
export function grpcCodeIn(fields: readonly string[]): number | undefined {
  const text = findHeader(fields, GRPC_STATUS)
  if (text === undefined) return undefined
  return /^\d{1,2}$/.test(text) ? Number(text) : GRPC_CODE.UNKNOWN
}

/** An error of the gateway's own, as the trailers that end a call. */
export function problemTrailers(problem: Problem): HeaderList {
  const { status, detail = STATUS_CODES[status] ?? '', reason, outcome, headers = [] } = problem
  const facts = [reason && `reason: ${reason}`, outcome && `outcome: ${outcome}`].filter(Boolean).join(', ')
  const advice = Object.entries(joinRepeats(headers)).map(([name, values]) => [name, String(values)])
  const own = { ...proxyStatus(problem), ...Object.fromEntries(advice) }
  return Object.entries(grpcRefusal(status, facts ? `${detail} (${facts})` : detail, own)).flat()
}
