# An application with no Python, which shares the bulkhead of examples/deployment through a sidecar:
#
#   kubectl apply -k examples/deployment
#   kubectl apply -f examples/sidecar/app.yaml
#   kubectl logs --follow deployment/app
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 1
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: bulkheads
          # This makes it a native sidecar: it starts before the application, and stops after it.
          restartPolicy: Always
          image: bulkheads:0.2.0
          imagePullPolicy: IfNotPresent
          command: [bulkheads, proxy, backend]
          args: ["--upstream=http://backend:8000", "--health-listen=0.0.0.0:8081"]
          envFrom:
            - secretRef: {name: bulkheads-redis}
          startupProbe:
            httpGet: {path: /_bulkheads/health, port: 8081}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /_bulkheads/health, port: 8081}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: app
          image: docker.io/library/debian:13-slim
          imagePullPolicy: IfNotPresent
          # Five loops that call http://127.0.0.1:8080, where they would have called http://backend:8000.
          command: [bash, -c]
          args:
            - |
              call() {
                exec 3<>/dev/tcp/127.0.0.1/8080
                printf 'GET / HTTP/1.0\r\n\r\n' >&3
                cat <&3 | grep ^HTTP
              }
              for _ in 1 2 3 4 5; do
                while sleep 0.05; do (call); done &
              done
              trap exit TERM
              wait
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
