{{- if not .Values.externalRedis.existingSecret }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "bulkheads.fullname" . }}-redis-scripts
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "bulkheads.labels" (list . "redis") | nindent 4 }}
data:
  {{- (.Files.Glob "files/redis/*.sh").AsConfig | nindent 2 }}
{{- end }}
