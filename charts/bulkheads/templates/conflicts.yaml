{{- /* Renders nothing: it stops the render when values contradict each other. */}}
{{- $external := .Values.externalRedis.existingSecret }}
{{- if and $external .Values.redis.password }}
{{- fail "redis.password is for the bundled Redis, which externalRedis.existingSecret turns off: set only one" }}
{{- end }}
{{- if and $external .Values.clientAccess }}
{{- fail "clientAccess is for the bundled Redis, which externalRedis.existingSecret turns off: grant the access in your own Redis's ACL" }}
{{- end }}
{{- if and .Values.redis.password (not .Values.secrets.create) }}
{{- fail "redis.password has no effect while secrets.create is false: set only one" }}
{{- end }}
{{- if and .Values.secrets.print (not .Values.redis.password) }}
{{- fail "secrets.print derives the passwords from redis.password: set that too" }}
{{- end }}
{{- $selector := .Values.clientNamespaceSelector }}
{{- if and $selector (not (include "bulkheads.operatorMakesSecrets" .)) }}
{{- fail "clientNamespaceSelector needs the operator to make the Secrets: leave secrets.create on and secrets.print off" }}
{{- end }}
{{- range $selector.matchExpressions }}
{{- if eq (has .operator (list "In" "NotIn")) (empty .values) }}
{{- fail (printf "clientNamespaceSelector has %s %s: In and NotIn need values, and the others take none" .key .operator) }}
{{- end }}
{{- end }}
{{- if and (include "bulkheads.hasAdmissionPolicy" .) (semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail "secrets.admissionPolicy needs Kubernetes 1.30: turn it off, or turn secrets.create off and deliver the Secrets yourself" }}
{{- end }}
{{- /* `helm template` reads no Secret. There, the operator's log tells of a missing key. */}}
{{- if and $external .Values.secrets.create .Values.clientNamespaces }}
{{- with lookup "v1" "Secret" .Release.Namespace $external | dig "data" dict }}
{{- $urls := . }}
{{- range $.Values.clientNamespaces }}
{{- if not (or (get $urls .) (get $urls $.Values.externalRedis.clientKey)) }}
{{- fail (printf "externalRedis.existingSecret has no URL for the client namespace %s: add a key of that name, or name a key to share in externalRedis.clientKey" .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if not (or .Values.serviceAccount.create .Values.serviceAccount.name) }}
{{- fail "serviceAccount.name is required when serviceAccount.create is false" }}
{{- end }}
{{- range $namespace, $_ := .Values.clientAccess }}
{{- if not (or $selector (has $namespace $.Values.clientNamespaces)) }}
{{- fail (printf "clientAccess names %s, which is not in clientNamespaces" $namespace) }}
{{- end }}
{{- end }}
{{- if and .Values.watchNamespaces (not $external) }}
{{- range $client := .Values.clientNamespaces }}
{{- range get $.Values.clientAccess $client | default (list $client) }}
{{- if not (has . $.Values.watchNamespaces) }}
{{- fail (printf "clientNamespaces and clientAccess give %s the bulkheads of %s, which is not in watchNamespaces" $client .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
