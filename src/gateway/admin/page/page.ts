import { html } from '../../../charts/html.ts'
import { renderPage } from '../../../charts/page.ts'
import type { Reason } from '../../../scope/failure.ts'
import { CAUSE_MEANINGS, DEGRADED_SUCCESS, DOWN_SUCCESS, HIGH_AMPLIFICATION } from '../diagnosis.ts'
import { HISTORY_SAMPLES } from '../ledger.ts'
import { createCard, type PageData } from './card.ts'
import { showStatus } from './script.ts'
import { STYLE } from './style.ts'
import { createTools } from './tools.ts'

const REASONS: Record<Reason | 'error' | 'cut', string> = {
  attempts: 'every allowed attempt failed',
  deadline: 'no answer in time',
  budget: 'too many were failing to retry them all',
  'breaker-open': 'refused while the upstream is down',
  overloaded: 'shed from the queue',
  'retry-after': 'asked to wait past the deadline',
  'retried-below': 'a lower layer had already retried',
  unsafe: 'not safe to repeat',
  excluded: 'ruled out by retryOn',
  error: 'a 5xx that is not retried',
  cut: 'the body broke off',
}

const data: PageData = {
  historySeconds: HISTORY_SAMPLES,
  highAmplification: HIGH_AMPLIFICATION,
  degradedSuccess: DEGRADED_SUCCESS,
  downSuccess: DOWN_SUCCESS,
  tones: { down: 'bad', degraded: 'warn', healthy: 'good', idle: 'plain' },
  meanings: { ...REASONS, ...CAUSE_MEANINGS },
}

const tile = (slot: string, label: string) =>
  html`<div class="tile"><dt>${label}</dt><dd data-slot="${slot}"></dd><dd class="muted" data-slot="${slot}-note"></dd></div>`
const chart = (slot: string, title: string) => html`<div><h3>${title}</h3><div data-slot="${slot}"></div></div>`
const failures = (slot: string, title: string, heading: string) => html`<div>
  <h3>${title}</h3>
  <p class="muted" data-slot="no-${slot}">None failed in the last 5 minutes.</p>
  <table class="reasons" data-slot="${slot}-table">
    <thead><tr><th>${heading}</th><th>10 s</th><th>5 min</th></tr></thead>
    <tbody data-slot="${slot}"></tbody>
  </table>
</div>`

const body = html`
<header>
  <h1>stormless <span class="muted">gateway</span></h1>
  <p class="muted" data-slot="about"></p>
</header>
<div class="verdict" data-slot="verdict" role="status">Loading…</div>
<main data-slot="upstreams"></main>
<footer class="muted">
  Figures cover the last 10 seconds, and charts up to 5 minutes. Red shading marks an open breaker.
  <a href="metrics">metrics</a> · <a href="status.json">status.json</a>
</footer>
<template id="card">
  <details class="card upstream">
    <summary>
      <h2 data-slot="name"></h2><span class="pill" data-slot="health"></span>
      <span class="muted" data-slot="brief"></span>
    </summary>
    <dl class="tiles">
      ${[
        tile('success', 'Success'),
        tile('amplification', 'Attempts per call'),
        tile('latency', 'Latency, p99'),
        tile('breaker', 'Breaker'),
        tile('budget', 'Retry budget'),
        tile('active', 'In flight'),
      ]}
    </dl>
    <div class="cards">
      ${[
        chart('traffic-chart', 'Calls against attempts'),
        chart('latency-chart', 'Latency'),
        chart('room-chart', 'Budget and waiting calls'),
      ]}
    </div>
    <div class="cards">
      <div>
        <h3>Servers</h3>
        <table class="servers">
          <thead><tr><th>Address</th><th>Breaker</th><th>Attempts</th><th>Failed</th><th>In flight</th></tr></thead>
          <tbody data-slot="servers"></tbody>
        </table>
      </div>
      ${[failures('reasons', 'Why calls failed', 'Reason'), failures('causes', 'Why attempts failed', 'Status or error')]}
    </div>
  </details>
</template>`

export const renderStatusPage = () =>
  renderPage({
    title: 'stormless gateway',
    body,
    style: STYLE,
    main: showStatus,
    parts: { createTools, createCard },
    data,
  })
