/** A whole response that says what went wrong. */
export interface ProblemResponse {
  readonly status: number
  readonly headers: Readonly<Record<string, string>>
  readonly body: string
}

interface ProblemMembers {
  readonly type?: string
  readonly title: string | undefined
  readonly status: number
  readonly [member: string]: unknown
}

/** The format of RFC 9457. */
export const problemResponse = (members: ProblemMembers, headers?: ProblemResponse['headers']): ProblemResponse => ({
  status: members.status,
  headers: { 'content-type': 'application/problem+json', ...headers },
  body: JSON.stringify(members),
})
