import { html } from '../../charts/html.ts'
import { renderPage } from '../../charts/page.ts'
import { HISTORY_SAMPLES } from './ledger.ts'
import { type PageData, showStatus } from './page-script.ts'
import { STYLE } from './page-style.ts'
import { DEGRADED_SUCCESS, DOWN_SUCCESS, HIGH_AMPLIFICATION } from './status.ts'

const data: PageData = {
  historySeconds: HISTORY_SAMPLES,
  highAmplification: HIGH_AMPLIFICATION,
  degradedSuccess: DEGRADED_SUCCESS,
  downSuccess: DOWN_SUCCESS,
  reasons: {
    attempts: 'every allowed attempt failed',
    deadline: 'no answer in time',
    budget: 'too many were failing to retry them all',
    'breaker-open': 'refused while the upstream is down',
    overloaded: 'shed from the queue',
    'retry-after': 'asked to wait past the deadline',
    'retried-below': 'a lower layer had already retried',
    unsafe: 'not safe to repeat',
    excluded: 'ruled out by retryOn',
  },
}

const tile = (slot: string, label: string) =>
  html`<div class="tile"><dt>${label}</dt><dd data-slot="${slot}"></dd><dd class="muted" data-slot="${slot}-note"></dd></div>`
const chart = (slot: string, title: string) => html`<div><h3>${title}</h3><div data-slot="${slot}"></div></div>`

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
<template>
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
        tile('queue', 'Queue'),
      ]}
    </dl>
    <div class="cards">
      ${[
        chart('traffic-chart', 'Calls against attempts'),
        chart('latency-chart', 'Latency'),
        chart('room-chart', 'Budget and queue'),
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
      <div>
        <h3>Why calls gave up</h3>
        <p class="muted" data-slot="no-reasons">None gave up in the last 5 minutes.</p>
        <table class="reasons" data-slot="reasons-table">
          <thead><tr><th>Reason</th><th>Last 10 s</th><th>Last 5 min</th></tr></thead>
          <tbody data-slot="reasons"></tbody>
        </table>
      </div>
    </div>
  </details>
</template>`

export const renderStatusPage = () =>
  renderPage({ title: 'stormless gateway', body, style: STYLE, main: showStatus, data })
