{{- /* The operator makes the passwords and the Secrets from these. The render has none that it was not given. */}}
{{- if include "bulkheads.operatorMakesSecrets" . }}
{{- $name := include "bulkheads.fullname" . }}
{{- $settings := pick .Values "clientNamespaces" "clientNamespaceSelector" "clientAccess" }}
{{- $_ := set $settings "release" .Release.Name }}
{{- $_ := set $settings "ownerRole" (include "bulkheads.ownerRole" .) }}
{{- with .Values.externalRedis.existingSecret }}
{{- $_ := set $settings "externalRedis" (dict "secret" . "clientKey" $.Values.externalRedis.clientKey) }}
{{- else }}
{{- $_ := set $settings "redis" (dict
  "url" (include "bulkheads.redisUrl" .)
  "nodes" (include "bulkheads.redisNodes" .)
  "commands" (include "bulkheads.redisCommands" .)
  "service" (printf "%s-redis" $name)
  "serverSecret" (printf "%s-redis-server" $name)
  "operatorSecret" (printf "%s-operator" $name)
  "passwordSecret" (empty .Values.redis.password | ternary "" (printf "%s-redis-password" $name))
  "caFile" (empty .Values.redis.tls.existingSecret | ternary "" "/etc/bulkheads-redis/ca.crt")
) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "bulkheads.metadata" (list . "credentials") | nindent 2 }}
data:
  settings.json: |
    {{- toPrettyJson $settings | nindent 4 }}
{{- with .Values.redis.password }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "bulkheads.metadata" (list $ "redis-password") | nindent 2 }}
data:
  password: {{ b64enc . | quote }}
{{- end }}
{{- end }}
