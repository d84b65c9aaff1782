{{- if not .Values.externalRedis.existingSecret }}
{{- $redis := list . "redis" }}
# With three pods, this serves the clients that still have the URL of one. They dial until they reach the primary.
apiVersion: v1
kind: Service
metadata:
  {{- include "bulkheads.metadata" $redis | nindent 2 }}
spec:
  selector:
    {{- include "bulkheads.selector" $redis | nindent 4 }}
  # A single Redis serves from the moment that it listens, whatever its pod's other containers do.
  publishNotReadyAddresses: {{ include "bulkheads.redisIsReplicated" . | empty }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- range until (int .Values.redis.replicas) }}
{{- $pod := printf "%s-redis-%d" (include "bulkheads.fullname" $) . }}
---
# Gives one pod an address that outlasts it.
apiVersion: v1
kind: Service
metadata:
  name: {{ $pod }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "bulkheads.labels" $redis | nindent 4 }}
spec:
  selector:
    {{- include "bulkheads.selector" $redis | nindent 4 }}
    statefulset.kubernetes.io/pod-name: {{ $pod }}
  # A pod must be reached in order to become ready, and while it hands over.
  publishNotReadyAddresses: true
  ports:
    - {name: redis, port: 6379, targetPort: redis}
    - {name: sentinel, port: 26379, targetPort: sentinel}
{{- end }}
{{- end }}
