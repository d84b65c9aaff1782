# Each minute starts five pods, of which two work at a time. Apply it in one of the chart's clientNamespaces.
apiVersion: bulkheads.dev/v1
kind: Bulkhead
metadata:
  name: reports
spec:
  maxParallelization: 2
  maxQueueing: 10
  maxHold: 10m  # a report that hangs is stopped
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: reports
spec:
  schedule: "* * * * *"
  jobTemplate:
    spec:
      completions: 5
      parallelism: 5
      activeDeadlineSeconds: 1800
      podFailurePolicy:
        rules:
          # Refused, so it never ran: try again without spending backoffLimit.
          - action: Ignore
            onExitCodes: {operator: In, values: [75]}
          # No such bulkhead, or wrong Redis settings: trying again will not help.
          - action: FailJob
            onExitCodes: {operator: In, values: [78]}
      template:
        spec:
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: report
              image: bulkheads:0.2.0  # or any image in which this project is installed
              imagePullPolicy: IfNotPresent
              command: [bulkheads, run, reports, --timeout, 5m, --]
              args: [sh, -c, "echo making a report; sleep 10"]
              envFrom:
                - secretRef: {name: bulkheads-redis}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
