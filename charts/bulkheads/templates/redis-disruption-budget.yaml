{{- if and (include "bulkheads.redisIsReplicated" .) (not .Values.externalRedis.existingSecret) }}
{{- $redis := list . "redis" }}
# An election needs two of the three pods.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "bulkheads.metadata" $redis | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "bulkheads.selector" $redis | nindent 6 }}
{{- end }}
