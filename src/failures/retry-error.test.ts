import 'reflect-metadata'
import { get } from 'node:http'
import { createAdaptorServer } from '@hono/node-server'
import { Controller, Get, Module } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import express from 'express'
import Fastify from 'fastify'
import { Hono } from 'hono'
import { expect, onTestFinished, test, vi } from 'vitest'
import { hang, refused, settled, status } from '../../test/support/engine.ts'
import { closedServer, serve } from '../../test/support/http.ts'
import { createFetch, retry } from '../index.ts'
import { VirtualClock } from '../lab/virtual-clock.ts'

/** Each serves `handler` with the framework's default error handler, and gives its URL. */
const frameworks = {
  Express: async (handler) => (await serve(express().get('/', handler))).url,
  Hono: async (handler) => (await serve(new Hono().get('/', handler), createAdaptorServer)).url,
  Fastify(handler) {
    const app = Fastify().get('/', handler)
    onTestFinished(() => app.close())
    return app.listen({ host: '127.0.0.1', port: 0 })
  },
  async NestJS(handler) {
    class Orders {
      list() {
        return handler()
      }
    }
    class App {}
    Get()(Orders.prototype, 'list', Object.getOwnPropertyDescriptor(Orders.prototype, 'list'))
    Controller()(Orders)
    Module({ controllers: [Orders] })(App)
    const app = await NestFactory.create(App, { logger: false })
    onTestFinished(() => app.close())
    await app.listen(0, '127.0.0.1')
    return app.getUrl()
  },
}

test.each(Object.keys(frameworks))('%s shows the public no address when a give-up is not caught', async (name) => {
  const quiet = vi.spyOn(console, 'error').mockImplementation(() => {})
  onTestFinished(() => quiet.mockRestore())
  const internal = await closedServer()
  const options = { attempts: 1 }
  const viaHttp = () => new Promise((_, reject) => get(internal.url).on('error', reject))
  for (const handler of [() => createFetch(options)(internal.url), () => retry(viaHttp, options)]) {
    const response = await fetch(await frameworks[name](handler))
    expect(response.status).toBe(name === 'Hono' || name === 'NestJS' ? 500 : 503)
    expect(await response.text()).not.toMatch(new RegExp(`127\\.0\\.0\\.1|${internal.port}`))
  }
})

test('the origin and the cause are there for a log', async () => {
  const { url, port } = await closedServer()
  const error = await settled(createFetch({ attempts: 1 })(url))
  expect(error).toMatchObject({ dependency: url, cause: { cause: { port } } })
})

test('retry() accepts every option that its give-ups advise', async () => {
  const clock = new VirtualClock()
  const giveUp = (error, options) =>
    clock.run(settled(retry(() => (error ? Promise.reject(error) : hang()), { clock, ...options })))
  const errors = [
    await giveUp(refused(), { attempts: 2 }),
    await giveUp(undefined),
    await giveUp(status(429, { 'retry-after': '60' })),
    await giveUp(status(503, { 'x-should-retry': 'false' })),
    await giveUp(refused(), { attempts: 100, backoff: () => 0 }),
  ]
  expect(errors.map(({ reason }) => reason)).toEqual(['attempts', 'deadline', 'retry-after', 'retried-below', 'budget'])
  const advised = errors.flatMap(({ message }) => [...message.matchAll(/`(\w+)/g)].map(([, option]) => option))
  expect(advised).not.toEqual([])
  for (const option of advised) expect(await retry(() => 'done', { [option]: 5000 })).toBe('done')
})
