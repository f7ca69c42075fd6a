// Steady calls to scripted replicas, on a virtual clock.

import { Balancer } from '../../src/engine/balancer.ts'
import { createCall } from '../../src/engine/call.ts'
import { Dependency } from '../../src/engine/dependency.ts'
import { resolveOptions } from '../../src/engine/options.ts'
import { Replica } from '../../src/engine/replica.ts'
import { failAttempt, meaningOfStatus } from '../../src/failures/judge.ts'
import { seededRandom } from '../../src/lab/random.ts'
import { VirtualClock } from '../../src/lab/virtual-clock.ts'
import { refused } from './engine.ts'

/** `servers` map a name to what it does at a given time: `hang`, `refuse`, a status after 20 ms, or `[status, ms]`. */
export function drive(servers, { rate = 100, seconds = 10, safety = 'safe', members = undefined, ...options } = {}) {
  const clock = new VirtualClock()
  const settings = resolveOptions({ clock, random: seededRandom(1), deadlineMs: 15_000, ...options })
  const replicas = new Balancer(members ?? Object.keys(servers).map((name) => new Replica(name)))
  const dependency = new Dependency(settings, replicas)
  const sent = Object.fromEntries(Object.keys(servers).map((name) => [name, []]))
  const tally = { sent, lost: 0, dependency }
  const work = {
    safety,
    send(attempt) {
      const { name } = attempt.replica
      const [status, ms = 20] = [servers[name](clock.now(), sent[name].push(clock.now()))].flat()
      if (status === 'refuse') return failAttempt(attempt, refused())
      if (status === 'hang') return
      clock.setTimer(
        () =>
          attempt.answer(
            status,
            meaningOfStatus(status, () => undefined),
          ),
        ms,
      )
    },
    resolve: (status) => status === 200 || tally.lost++,
    reject: () => tally.lost++,
  }
  for (let n = 0; n < rate * seconds; n++) {
    clock.setTimer(() => createCall(dependency, settings, work, undefined).start(), (n * 1000) / rate)
  }
  while (clock.step());
  return tally
}
