// MariaDB and MongoDB on loopback, to learn what their drivers throw.
import { findProgram, isInstalled, launch, onFreePort, ordinaryUser, scratchFolder, terminate } from './programs.ts'

const mariadbd = findProgram('mariadbd', ['/usr/sbin'])
const mongod = findProgram('mongod')

export const hasMariaDb = () =>
  isInstalled(mariadbd, 'MariaDB', 'apt install mariadb-server-core, or brew install mariadb')
export const hasMongoDb = () => isInstalled(mongod, 'MongoDB', 'conda install -c conda-forge mongodb')

function start(program, args, ready, user = {}) {
  return onFreePort(async (port) => {
    const child = await launch(program, [...args, `--port=${port}`], ready, user)
    return { port, stop: () => terminate(child) }
  })
}

/** It has no accounts, and no database yet. */
export function startMariaDb() {
  const folder = scratchFolder('mariadb')
  const args = ['--no-defaults', `--datadir=${folder}`, `--tmpdir=${folder}`, `--socket=${folder}/socket`]
  const settings = ['--bind-address=127.0.0.1', '--skip-grant-tables', '--innodb-log-file-size=8M']
  return start(mariadbd, [...args, ...settings], /ready for connections/, ordinaryUser())
}

/** The one member of a replica set that is not yet initiated. It takes `configureFailPoint`. */
export function startMongoDb() {
  const args = [`--dbpath=${scratchFolder('mongodb')}`, '--bind_ip=127.0.0.1', '--nounixsocket', '--replSet=test']
  return start(mongod, [...args, '--setParameter=enableTestCommands=1'], /Waiting for connections/)
}
