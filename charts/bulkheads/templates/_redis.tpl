{{/* Not empty if the bundled Redis runs with Sentinel. */}}
{{- define "bulkheads.hasSentinel" -}}
{{ if gt (int .Values.redis.replicas) 1 }}true{{ end }}
{{- end }}

{{- define "bulkheads.redisScheme" -}}
{{ if .Values.redis.tls.existingSecret }}rediss{{ else }}redis{{ end }}
{{- end }}

{{/* The host name of each Redis pod, with spaces between them. Each is a Service. */}}
{{- define "bulkheads.redisHosts" -}}
{{- $name := printf "%s-redis" (include "bulkheads.fullname" .) }}
{{- $hosts := list }}
{{- range until (int .Values.redis.replicas) }}
  {{- $service := include "bulkheads.hasSentinel" $ | empty | ternary $name (printf "%s-%d" $name .) }}
  {{- $hosts = append $hosts (printf "%s.%s.svc" $service $.Release.Namespace) }}
{{- end }}
{{- join " " $hosts }}
{{- end }}

{{/* The URL of the bundled Redis, with no login and no options. Sentinel needs no login. */}}
{{- define "bulkheads.redisUrl" -}}
{{- $scheme := include "bulkheads.redisScheme" . }}
{{- $hosts := include "bulkheads.redisHosts" . }}
{{- if include "bulkheads.hasSentinel" . }}
  {{- printf "%s+sentinel://%s:26379/bulkheads" $scheme (replace " " ":26379," $hosts) }}
{{- else }}
  {{- printf "%s://%s:6379" $scheme $hosts }}
{{- end }}
{{- end }}

{{/* The URL of each Redis pod, with no login and with commas between them. */}}
{{- define "bulkheads.redisNodes" -}}
{{- $urls := list }}
{{- range include "bulkheads.redisHosts" . | splitList " " }}
  {{- $urls = append $urls (printf "%s://%s:6379" (include "bulkheads.redisScheme" $) .) }}
{{- end }}
{{- join "," $urls }}
{{- end }}
