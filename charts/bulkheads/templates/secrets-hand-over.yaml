{{- /*
An upgrade deletes the Secrets that the last revision rendered and this one does not, and the passwords of
running pods with them. So a hook first makes each anew, unchanged, and marked to be kept. The operator then
takes it over. A hook is in no revision's manifest, so a rollback cannot bring back an old password.
*/}}
{{- if and .Release.IsUpgrade (include "bulkheads.operatorMakesSecrets" .) }}
{{- if not (lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-credentials" (include "bulkheads.fullname" .))) }}
{{- $places := list }}
{{- if not .Values.externalRedis.existingSecret }}
{{- range list "redis-server" "operator" }}
{{- $places = append $places (list $.Release.Namespace (printf "%s-%s" (include "bulkheads.fullname" $) .)) }}
{{- end }}
{{- end }}
{{- range .Values.clientNamespaces }}
{{- if eq (lookup "v1" "Namespace" "" . | dig "status" "phase" "") "Active" }}
{{- $places = append $places (list . "bulkheads-redis") }}
{{- end }}
{{- end }}
{{- range $places }}
{{- $secret := lookup "v1" "Secret" (first .) (last .) }}
{{- $annotations := dig "metadata" "annotations" dict $secret }}
{{- if and (eq (get $annotations "meta.helm.sh/release-name") $.Release.Name) (eq (get $annotations "meta.helm.sh/release-namespace") $.Release.Namespace) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ last . }}
  namespace: {{ first . | quote }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
    helm.sh/resource-policy: keep
    bulkheads.dev/installation: {{ $.Release.Namespace }}/{{ $.Release.Name }}
data:
  {{- /* Accounts from before a rollback are not what the running pods have. */}}
  {{- omit $secret.data "accounts.json" | toYaml | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
