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

{{/* With spaces between them. They can take no Role. `helm template` sees no namespace, and finds none missing. */}}
{{- define "bulkheads.missingWatchNamespaces" }}
{{- if and .Values.rbac.create .Values.watchNamespaces (lookup "v1" "Namespace" "" "kube-system") }}
{{- range without .Values.watchNamespaces .Release.Namespace }}
{{- if ne (lookup "v1" "Namespace" "" . | dig "status" "phase" "") "Active" }}{{ . }} {{ end }}
{{- end }}
{{- end }}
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
{{- if include "bulkheads.operatorMakesPasswords" . }}
# After a rotation, see which pods still have the old password.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
{{- end }}
{{- end }}

{{- define "bulkheads.rules.client-secrets" }}
# See the client namespaces come and go. Only metadata is asked for.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
# Hand out and withdraw this one Secret. The admission policy says where, and of which type.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [bulkheads-redis]
  verbs: [list, watch, create, patch, delete]
# Name this role as their owner, so that an uninstall removes them.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: [{{ include "bulkheads.ownerRole" . | quote }}]
  verbs: [get]
{{- end }}

{{- define "bulkheads.rules.own-secrets" }}
{{- $name := include "bulkheads.fullname" . }}
# Follow the values that say who has access.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ $name }}-credentials]
  verbs: [get, list, watch]
{{- with .Values.externalRedis.existingSecret }}
# Copy the clients' URLs from it.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ quote . }}]
  verbs: [get, list, watch]
{{- else }}
# Keep the passwords. Some clusters let only those who may delete an object name its owner.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ $name }}-redis-server, {{ $name }}-operator]
  verbs: [get, list, watch, create, patch, delete]
# Follow redis.password.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ $name }}-redis-password]
  verbs: [get, list, watch]
# Name this Service as the passwords' owner, so that they go when the bundled Redis does.
- apiGroups: [""]
  resources: [services]
  resourceNames: [{{ $name }}-redis]
  verbs: [get]
{{- end }}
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
{{- $missing := include "bulkheads.missingWatchNamespaces" . | splitList " " | compact }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- if not (has . $missing) }}
{{- include "bulkheads.grant" (list $ . "operator") }}
{{- end }}
{{- end }}
{{- if include "bulkheads.operatorMakesSecrets" . }}
{{- include "bulkheads.grant" (list . "" "client-secrets") }}
{{- include "bulkheads.grant" (list . .Release.Namespace "own-secrets") }}
{{- end }}
{{- end }}
