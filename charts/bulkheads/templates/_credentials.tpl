{{/* The next three are "true" or empty. */}}
{{- define "bulkheads.operatorMakesSecrets" -}}
{{ if and .Values.secrets.create (not .Values.secrets.print) }}true{{ end }}
{{- end }}

{{- define "bulkheads.operatorMakesPasswords" -}}
{{ if not .Values.externalRedis.existingSecret }}{{ include "bulkheads.operatorMakesSecrets" . }}{{ end }}
{{- end }}

{{- define "bulkheads.hasAdmissionPolicy" -}}
{{ if and .Values.rbac.create .Values.secrets.admissionPolicy }}{{ include "bulkheads.operatorMakesSecrets" . }}{{ end }}
{{- end }}

{{/* What a pool's scripts and their callers need. docs/redis.md has the same list. */}}
{{- define "bulkheads.redisCommands" -}}
+evalsha +script|load +info +time +ssubscribe +spublish +hget +hmget +hset +hdel +hscan +zadd +zrem +zrange +zlexcount +zscore +unlink
{{- end }}

{{/* Only a cluster-wide object can own Secrets in many namespaces. Every version of the chart has this one. */}}
{{- define "bulkheads.ownerRole" -}}
{{ if .Values.rbac.create }}{{ include "bulkheads.rolePrefix" . }}:cluster-id{{ end }}
{{- end }}
