{{- /* The Secrets for a release whose secrets.create is false, for another tool to encrypt and deliver. */}}

{{- /* Takes (list $ USER). Deriving it means that a new user changes nobody else's. */}}
{{- define "bulkheads.passwordOf" -}}
{{ printf "%s:%s" (last .) (first .).Values.redis.password | sha256sum }}
{{- end }}

{{- /* Takes (list $ USER). */}}
{{- define "bulkheads.urlOf" -}}
{{ include "bulkheads.redisUrl" (first .) | replace "://" (printf "://%s:%s@" (last .) (include "bulkheads.passwordOf" .)) }}
{{- end }}

{{- define "bulkheads.acl" -}}
{{- $commands := include "bulkheads.redisCommands" . -}}
user default on #{{ sha256sum .Values.redis.password }} ~* &* +@all
user operator on #{{ include "bulkheads.passwordOf" (list . "operator") | sha256sum }} ~bulkheads:* &bulkheads:* +scan {{ $commands }}
{{- range $namespace := .Values.clientNamespaces }}
{{- $user := printf "client-%s" $namespace }}
user {{ $user }} on #{{ include "bulkheads.passwordOf" (list $ $user) | sha256sum }}
  {{- range prepend (get $.Values.clientAccess $namespace | default list) $namespace | uniq }}
    {{- printf " ~bulkheads:{%s/* &bulkheads:{%s/*" . . }}
  {{- end }} {{ $commands }}
{{- end }}
{{ end }}

{{- if .Values.secrets.print }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "bulkheads.metadata" (list . "redis-server") | nindent 2 }}
data:
  password: {{ b64enc .Values.redis.password | quote }}
  users.acl: {{ include "bulkheads.acl" . | b64enc | quote }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "bulkheads.metadata" (list . "operator") | nindent 2 }}
data:
  BULKHEADS_REDIS_URL: {{ include "bulkheads.urlOf" (list . "operator") | b64enc | quote }}
{{- range .Values.clientNamespaces }}
---
apiVersion: v1
kind: Secret
metadata:
  name: bulkheads-redis
  namespace: {{ quote . }}
  labels:
    {{- include "bulkheads.labels" (list $ "client") | nindent 4 }}
data:
  BULKHEADS_REDIS_URL: {{ include "bulkheads.urlOf" (list $ (printf "client-%s" .)) | b64enc | quote }}
  BULKHEADS_NAMESPACE: {{ b64enc . | quote }}
{{- end }}
{{- end }}
