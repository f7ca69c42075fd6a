listen:
  address: 127.0.0.1:${GATEWAY_PORT}
  tls: { cert: "${CERT_FILE}", key: "${KEY_FILE}" }
workers: 2
trustedProxies: [127.0.0.1]
upstreams:
  shop: &shop
    servers: ["https://127.0.0.1:${SHOP_PORT}"]
    tls: { ca: "${CERT_FILE}", servername: localhost }
  unlimited:
    <<: *shop
    adaptive: false
  ledger:
    servers: ["http://127.0.0.1:${LEDGER_PORT}"]
    protocol: http2
routes:
  - &limited
    path: /
    upstream: shop
    rewrite: /
    deadlineMs: 2000
    attempts: 3
    idempotency: upstream
    # Tells the probe that an overload limit may apply.
    requestHeaders: { may-linger: "true" }
  - { <<: *limited, path: /here/, layer: here }
  - { <<: *limited, path: /unlimited/, upstream: unlimited, requestHeaders: {} }
  - { exact: /soak.Ledger/Count, upstream: ledger, deadlineMs: 2000, attempts: 3, idempotent: true }
  - { exact: /soak.Ledger/Reserve, upstream: ledger, deadlineMs: 2000, attempts: 3, idempotency: upstream }
