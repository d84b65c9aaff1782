{{- /* Takes (list $ NAMESPACE ROLE). An empty namespace means the whole cluster. */}}
{{- define "bulkheads.grant" }}
{{- $ := first . }}
{{- $namespace := index . 1 }}
{{- $name := printf "%s:%s" (include "bulkheads.rolePrefix" $) (last .) }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $name "labels" (include "bulkheads.labels" (list $ "operator") | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- include (printf "bulkheads.rules.%s" (last .)) $ | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "bulkheads.serviceAccountName" $ | quote }}
    namespace: {{ quote $.Release.Namespace }}
{{- end }}

{{- define "bulkheads.rules.operator" }}
# Follow the specs. The operator never changes one.
- apiGroups: [bulkheads.dev]
  resources: [bulkheads, bulkheadoverrides]
  verbs: [get, list, watch]
# Report what Redis enforces.
- apiGroups: [bulkheads.dev]
  resources: [bulkheads/status, bulkheadoverrides/status]
  verbs: [patch]
# Record resizes, failures and recoveries.
- apiGroups: [""]
  resources: [events]
  verbs: [create]
# See whether a silent holder's container has ended.
- apiGroups: [""]
  resources: [pods]
  verbs: [get]
# Learn which pods were deleted, to free their slots before the lease ends. Only metadata is asked for.
- apiGroups: [""]
  resources: [pods]
  verbs: [watch]
{{- end }}

{{- define "bulkheads.rules.cluster-id" }}
# The uid of kube-system tells this cluster's pools from those of another that shares the Redis.
- apiGroups: [""]
  resources: [namespaces]
  resourceNames: [kube-system]
  verbs: [get]
{{- end }}

{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "bulkheads.serviceAccountName" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "bulkheads.labels" (list . "operator") | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- include "bulkheads.grant" (list . "" "cluster-id") }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "bulkheads.grant" (list $ . "operator") }}
{{- end }}
{{- end }}
