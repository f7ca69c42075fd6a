# A gateway in front of your services. Set the image and the configuration, then: kubectl apply -f gateway.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: stormless
data:
  # After a change: kubectl rollout restart deployment/stormless
  gateway.yaml: |
    listen: 0.0.0.0:8080
    upstreams:
      orders:
        # With a headless Service, each pod is a server with a breaker of its own.
        servers: [http://orders:8080]
    routes:
      - { path: /, upstream: orders }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stormless
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: stormless }
  template:
    metadata:
      labels: { app.kubernetes.io/name: stormless }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9901" }
    spec:
      # --drain-delay-ms, then limits.drainMs (30 s by default), and up to 7 s more.
      terminationGracePeriodSeconds: 50
      automountServiceAccountToken: false
      containers:
        - name: stormless
          image: stormless:0.2.0 # built from deploy/Containerfile, and pushed to your registry
          # Requests keep coming for some seconds after SIGTERM, until every balancer has heard.
          args: [gateway, /etc/stormless/gateway.yaml, --admin, "0.0.0.0:9901", --drain-delay-ms, "10000"]
          ports:
            - { name: http, containerPort: 8080 }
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
          # Patient, since restarting a gateway that is only busy moves its load onto the others.
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: config, mountPath: /etc/stormless, readOnly: true }
            - { name: tmp, mountPath: /tmp } # for large request bodies
      volumes:
        - { name: config, configMap: { name: stormless } }
        - { name: tmp, emptyDir: {} }
---
# It leaves out the admin port, which has no authentication.
apiVersion: v1
kind: Service
metadata:
  name: stormless
spec:
  selector: { app.kubernetes.io/name: stormless }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stormless
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: stormless }
