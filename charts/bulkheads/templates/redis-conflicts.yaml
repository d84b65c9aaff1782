{{- /* Renders nothing: it stops the render when a value of the bundled Redis would be ignored or do harm. */}}
{{- $redis := .Values.redis }}
{{- if .Values.externalRedis.existingSecret }}
{{- $given := dict "replicas" (include "bulkheads.redisIsReplicated" .) "tls.existingSecret" $redis.tls.existingSecret "extraConfig" $redis.extraConfig }}
{{- range $name, $value := $given }}
{{- if $value }}
{{- fail (printf "redis.%s is for the bundled Redis, which externalRedis.existingSecret turns off: set only one" $name) }}
{{- end }}
{{- end }}
{{- end }}

{{- $reserved := dict
  "maxmemory" "set redis.maxMemoryPercent or redis.resources"
  "maxmemory-policy" "pools must never be evicted"
  "port|bind|tls-(port|cert-file|key-file|ca-cert-file|replication|auth-clients)" "the chart sets how Redis listens, and redis.tls.existingSecret turns TLS on"
  "aclfile|user|requirepass|(master|primary)(auth|user)" "the chart sets the users, and redis.password the password"
  "cluster-enabled|(replica|slave)(of|-read-only|-priority|-announce-ip|-announce-port)|repl-diskless-(sync|load)" "the chart sets up replication, and redis.replicas turns it on"
  "rename-command" "Sentinel and the clients need the commands, and the ACL keeps the rest from them"
  "save|appendonly|dir|include|daemonize" "the pod has no disk, and Redis needs none"
}}
{{- range $name, $_ := $redis.extraConfig }}
{{- range $pattern, $reason := $reserved }}
{{- if regexMatch (printf "^(%s)$" $pattern) $name }}
{{- fail (printf "redis.extraConfig cannot set %s: %s" $name $reason) }}
{{- end }}
{{- end }}
{{- end }}
