# Three pods with no Python in their application, of which one works at a time.
# Apply it in one of the chart's clientNamespaces.
apiVersion: bulkheads.dev/v1
kind: Bulkhead
metadata:
  name: exports
spec:
  maxParallelization: 1
  maxQueueing: 10
  maxHold: 10m  # an export that hangs is stopped
---
apiVersion: batch/v1
kind: Job
metadata:
  name: exports
spec:
  completions: 3
  parallelism: 3
  activeDeadlineSeconds: 3600
  template:
    spec:
      # A pod that loses its permit fails, and the Job makes another, which waits its turn.
      restartPolicy: Never
      # How long the application may outlive a closed port. To raise it, raise the sleep below too.
      terminationGracePeriodSeconds: 2
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: permit
          restartPolicy: Always
          image: bulkheads:0.2.0
          imagePullPolicy: IfNotPresent
          command: [bulkheads, run, exports, --timeout=inf, --label=export, --, python, -c]
          # Port 8090 is open only while the permit is held.
          args:
            - |
              import os, signal, socket, sys, time
              signal.signal(signal.SIGTERM, lambda *_: sys.exit())
              try:
                  with socket.create_server(("", 8090)) as port:
                      while True:
                          port.accept()[0].close()
              finally:
                  if not os.path.exists("/tmp/pod-is-ending"):
                      time.sleep(5)  # Keep the permit until the kubelet has stopped the application.
          lifecycle:
            preStop:
              exec: {command: [touch, /tmp/pod-is-ending]}
          envFrom:
            - secretRef: {name: bulkheads-redis}
          # The application starts once this passes.
          startupProbe:
            tcpSocket: {port: 8090}
            periodSeconds: 1
            failureThreshold: 3600
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: export
          image: docker.io/library/debian:13-slim
          imagePullPolicy: IfNotPresent
          command: [sh, -c, "echo exporting; sleep 10"]
          # It is stopped once the port closes.
          livenessProbe:
            tcpSocket: {port: 8090}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
