import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, onTestFinished, test } from 'vitest'
import { ask, gatewayTo } from './support/gateway.ts'
import { hasGunicorn, startGunicorn } from './support/gunicorn.ts'
import { until } from './support/waiting.ts'

describe.skipIf(!hasGunicorn())('a rolling deploy of gunicorn', () => {
  test.each([
    ['its default worker', []],
    ['threads, which keep connections alive', ['--threads', '4']],
  ])('loses no request, and sends none to a server that is booting: %s', { timeout: 120_000 }, async (_, options) => {
    const servers = await Promise.all([0, 1, 2].map(() => startGunicorn(...options)))
    onTestFinished(() => Promise.all(servers.map((server) => server.stop())))
    const gateway = await gatewayTo(servers, { upstream: { health: { path: '/ready', intervalMs: 100 } } })
    const wrong = []
    const masters = new Set()
    let sent = 0
    const send = async () => {
      const body = sent++ % 2 ? `order ${sent}` : undefined
      const { status, text, headers } = await ask(gateway, '/', { method: body ? 'POST' : 'GET', body })
      if (status !== 200 || text !== (body ?? '')) wrong.push(text)
      masters.add(headers['x-master'])
    }
    let isDeploying = true
    const clients = [0, 1, 2, 3].map(async () => {
      while (isDeploying) await send().then(() => sleep(10))
    })

    for (const [index, server] of servers.entries()) {
      const state = () => gateway.upstream().replicas[index]
      server.drain()
      await until(() => expect(state()).toMatchObject({ breaker: 'open', pending: 0 }))
      await server.restart()
      // It boots only when these have been answered, so one that went to it would never be.
      await Promise.all(Array.from({ length: 30 }, send))
      expect(state().pending).toBe(0)
      server.release()
      await until(() => expect(masters).toContain(server.master()))
    }
    isDeploying = false
    await Promise.all(clients)
    expect(wrong).toEqual([])
  })
})
