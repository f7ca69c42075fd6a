# A gateway beside your app, for the calls that the app makes. Needs Kubernetes 1.29 or later.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-stormless
data:
  gateway.yaml: |
    listen: 127.0.0.1:15080 # only this pod can reach it
    trustedProxies: [127.0.0.1]
    limits: { drainMs: 5000 } # the app has stopped by then
    upstreams:
      orders:
        servers: [http://orders:8080]
    routes:
      # The app's own Host header would say 127.0.0.1, so the server's name replaces it.
      - { path: /, upstream: orders, requestHeaders: { host: "" } }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: shop }
  template:
    metadata:
      labels: { app.kubernetes.io/name: shop }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9901" }
    spec:
      # The app's own time to stop, here 30 s, then limits.drainMs and up to 7 s more.
      terminationGracePeriodSeconds: 45
      # An init container that always restarts is ready before the app starts, and is stopped only after the app has.
      initContainers:
        - name: stormless
          restartPolicy: Always
          image: stormless:0.2.0 # built from deploy/Containerfile, and pushed to your registry
          args: [gateway, /etc/stormless/gateway.yaml, --admin, "0.0.0.0:9901"]
          ports:
            - { name: admin, containerPort: 9901 }
          startupProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 1
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 3
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: stormless-config, mountPath: /etc/stormless, readOnly: true }
            - { name: stormless-tmp, mountPath: /tmp } # for large request bodies
      containers:
        - name: shop
          image: shop:1.0.0 # yours
          env:
            - { name: ORDERS_URL, value: "http://127.0.0.1:15080" }
      volumes:
        - { name: stormless-config, configMap: { name: shop-stormless } }
        - { name: stormless-tmp, emptyDir: {} }
