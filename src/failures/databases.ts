// What database servers, their drivers and ORMs throw when another attempt may work.
import { BROKEN, FAILED, type Failure, NOT_SENT, TIMED_OUT } from '../scope/failure.ts'
import type { ErrorLike, ErrorTable } from './error-like.ts'

const CONFLICT: Failure = { kind: 'conflict', outcome: 'failed' }
const NO_CONNECTION_IN_TIME: Failure = { kind: 'timeout', outcome: 'not-sent' }

/** SQLSTATE codes. */
const POSTGRES: ErrorTable = [
  [/^(57P03|53300):/, NOT_SENT],
  [/^(57P0[125]|0800[0136]):/, BROKEN],
  [/^(40001|40P01):/, CONFLICT],
]

/** PgBouncer gives all its errors the code of a protocol violation, a wrong password too, so the text decides. */
const PGBOUNCER: ErrorTable = [
  [/^08P01: .*(no more connections allowed|server login has been failing|cannot connect|" is disabled)/s, NOT_SENT],
  [/^08P01: .*(query_wait_timeout|client_login_timeout)/s, NO_CONNECTION_IN_TIME],
  [/^08P01: .*(server conn crashed|server shutting down|client_idle_timeout)/s, BROKEN],
  [/^08P01: .*query[ _]timeout$/s, TIMED_OUT],
]

/** pg's own errors have no code, and Knex puts the statement in front of their text. */
const PG: ErrorTable = [
  [
    /^Error: (timeout expired$|timeout exceeded when trying to connect|Connection terminated due to)/,
    NO_CONNECTION_IN_TIME,
  ],
  [/^Error: (.* - )?Query read timeout$/s, TIMED_OUT],
  [/^Error: (.* - )?(Connection terminated unexpectedly|Client has encountered a connection error)/s, BROKEN],
]

const POSTGRES_JS: ErrorTable = [
  [/^(CONNECT|QUEUE)_TIMEOUT:/, NO_CONNECTION_IN_TIME],
  [/^QUERY_TIMEOUT:/, TIMED_OUT],
  [/^CONNECTION_CLOSED:/, BROKEN],
]

const MYSQL: ErrorTable = [
  [
    /^(ER_(CON_COUNT_ERROR|TOO_MANY_USER_CONNECTIONS):|Error: Can't add new command when connection is in closed)/,
    NOT_SENT,
  ],
  [/^PROTOCOL_SEQUENCE_TIMEOUT:/, TIMED_OUT],
  [/^(PROTOCOL_CONNECTION_LOST|ER_SERVER_SHUTDOWN|ER_CLIENT_INTERACTION_TIMEOUT):/, BROKEN],
  [/^ER_LOCK_(DEADLOCK|WAIT_TIMEOUT):/, CONFLICT],
]

/** node:sqlite has one code for everything. */
const SQLITE: ErrorTable = [[/^(SQLITE_BUSY\w*:|ERR_SQLITE_ERROR: database is locked)/, CONFLICT]]

const ORMS: ErrorTable = [
  [/^(P1001|P2037):/, NOT_SENT],
  [/^(P1002:|P2024:|P2028: .*Unable to start a transaction in the given time)/s, NO_CONNECTION_IN_TIME],
  [/^(SequelizeConnectionAcquireTimeoutError:|KnexTimeoutError: Knex: Timeout acquiring)/, NO_CONNECTION_IN_TIME],
  [/^(P1008|KnexTimeoutError):/, TIMED_OUT],
  [/^P1017:/, BROKEN],
  [/^P2034:/, CONFLICT],
]

/** The server's replies, then the errors of node-redis and ioredis. */
const REDIS: ErrorTable = [
  [/^(ReplyError|SimpleError): (LOADING|BUSY|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|ERR max number of clients) /, FAILED],
  [/^\w+: (The client is offline|Stream isn't writeable and|Cluster isn't ready and)/, NOT_SENT],
  [/^ConnectionTimeoutError:/, NO_CONNECTION_IN_TIME],
  [/^\w+: (Command timed out|Socket timeout)/, TIMED_OUT],
  [/^(MaxRetriesPerRequestError:|\w+: (Socket closed unexpectedly|Connection is closed\.)$)/, BROKEN],
  [/^WatchError:/, CONFLICT],
]

/** The driver's errors, then the server's while a replica set changes its primary. */
const MONGODB: ErrorTable = [
  [/^Mongo(ServerSelection|WaitQueueTimeout)Error:/, NO_CONNECTION_IN_TIME],
  [/^Mongo(Network|Operation)TimeoutError:/, TIMED_OUT],
  [/^(MongoNetworkError|MongoPoolClearedError|PoolClearedOnNetworkError):/, BROKEN],
  [/^(NotWritablePrimary|NotPrimary\w+|PrimarySteppedDown|ShutdownInProgress|Interrupted(At|DueToRepl)\w+):/, BROKEN],
]

export const DATABASES: ErrorTable = [POSTGRES, PGBOUNCER, PG, POSTGRES_JS, MYSQL, SQLITE, ORMS, REDIS, MONGODB].flat()

/** MongoDB labels what may be repeated. `usual` is what the error would mean without its labels. */
export function withMongoLabels({ errorLabels: labels }: ErrorLike, usual: Failure | undefined): Failure | undefined {
  if (!Array.isArray(labels)) return usual
  // The commit may have happened, so the transaction must not run again.
  if (labels.includes('UnknownTransactionCommitResult')) return { ...BROKEN, verdict: 'never' }
  if (labels.includes('TransientTransactionError')) return usual ?? CONFLICT
  return usual ?? (labels.includes('RetryableWriteError') || labels.includes('RetryableError') ? BROKEN : undefined)
}
