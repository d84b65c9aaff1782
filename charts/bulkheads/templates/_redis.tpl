{{/* Not empty if the bundled Redis has three pods. */}}
{{- define "bulkheads.redisIsReplicated" -}}
{{ if gt (int .Values.redis.replicas) 1 }}true{{ end }}
{{- end }}

{{- define "bulkheads.redisScheme" -}}
{{ if .Values.redis.tls.existingSecret }}rediss{{ else }}redis{{ end }}
{{- end }}

{{/* The host name of each Redis pod's own Service, with spaces between them. */}}
{{- define "bulkheads.redisPodHosts" -}}
{{- $hosts := list }}
{{- range until (int .Values.redis.replicas) }}
  {{- $hosts = append $hosts (printf "%s-redis-%d.%s.svc" (include "bulkheads.fullname" $) . $.Release.Namespace) }}
{{- end }}
{{- join " " $hosts }}
{{- end }}

{{/* The URL of the bundled Redis, with no login and no options. Sentinel needs no login. */}}
{{- define "bulkheads.redisUrl" -}}
{{- $scheme := include "bulkheads.redisScheme" . }}
{{- if include "bulkheads.redisIsReplicated" . }}
  {{- printf "%s+sentinel://%s:26379/bulkheads" $scheme (include "bulkheads.redisPodHosts" . | replace " " ":26379,") }}
{{- else }}
  {{- printf "%s://%s-redis.%s.svc:6379" $scheme (include "bulkheads.fullname" .) .Release.Namespace }}
{{- end }}
{{- end }}

{{/* The URL of each Redis pod, with no login and with commas between them. */}}
{{- define "bulkheads.redisNodes" -}}
{{- if include "bulkheads.redisIsReplicated" . }}
  {{- $urls := list }}
  {{- range include "bulkheads.redisPodHosts" . | splitList " " }}
    {{- $urls = append $urls (printf "%s://%s:6379" (include "bulkheads.redisScheme" $) .) }}
  {{- end }}
  {{- join "," $urls }}
{{- else }}
  {{- include "bulkheads.redisUrl" . }}
{{- end }}
{{- end }}
