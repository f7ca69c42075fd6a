listen: 127.0.0.1:${PORT:-8080}
upstreams:
  shop:
    servers:
      - ${SHOP_URL:-http://127.0.0.1:8081}
routes:
  # The layer nearest the failure retries: orders.
  - path: /
    upstream: shop
    deadlineMs: 2000
    attempts: 3
    idempotency: upstream
  # The gateway retries, and every service below fails fast.
  - path: /here/
    upstream: shop
    rewrite: /
    deadlineMs: 2000
    attempts: 3
    idempotency: upstream
    layer: here
