import express from 'express'
import fastify from 'fastify'
import { Hono } from 'hono'
import { describe, expect, test } from 'vitest'
import { serve } from '../../test/support/http.ts'
import * as forFastify from '../fastify.ts'
import * as forHono from '../hono.ts'
import * as forNode from '../node.ts'

describe.each([
  ['guard', forNode.guard, forFastify.guard, forHono.guard],
  ['idempotency', forNode.idempotency, forFastify.idempotency, forHono.idempotency],
])('%s, mounted without being called, says so', (name, onNode, onFastify, onHono) => {
  const advice = `mount what ${name}() returns`

  test('on Express', async () => {
    const { url } = await serve(express().set('env', 'test').use(onNode))
    expect(await (await fetch(url)).text()).toContain(advice)
  })

  test('on Fastify', async () => {
    const response = await fastify().addHook('onRequest', onFastify).inject('/')
    expect(response.body).toContain(advice)
  })

  test('on Hono', async () => {
    const app = new Hono().use(onHono).onError((error, c) => c.text(error.message))
    expect(await (await app.request('/')).text()).toContain(advice)
  })
})
