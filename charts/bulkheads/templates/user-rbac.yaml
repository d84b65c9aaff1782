{{- if .Values.rbac.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "bulkheads.rolePrefix" . }}:viewer
  labels:
    {{- include "bulkheads.labels" (list . "rbac") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  # Whoever may view a namespace sees its limits and their use.
  - apiGroups: [bulkheads.dev]
    resources: [bulkheads, bulkheads/status, bulkheads/scale, bulkheadoverrides]
    verbs: [get, list, watch]
---
# Not aggregated into edit or admin, so that tenants cannot raise their own limits.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "bulkheads.rolePrefix" . }}:editor
  labels:
    {{- include "bulkheads.labels" (list . "rbac") | nindent 4 }}
rules:
  # Set limits, for good or for a while.
  - apiGroups: [bulkheads.dev]
    resources: [bulkheads, bulkheadoverrides]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  # Use kubectl scale.
  - apiGroups: [bulkheads.dev]
    resources: [bulkheads/scale]
    verbs: [get, update, patch]
---
# For on-call staff. Not aggregated either, since an override can raise a limit too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "bulkheads.rolePrefix" . }}:overrider
  labels:
    {{- include "bulkheads.labels" (list . "rbac") | nindent 4 }}
rules:
  # Start, extend and end overrides.
  - apiGroups: [bulkheads.dev]
    resources: [bulkheadoverrides]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  # See their effect.
  - apiGroups: [bulkheads.dev]
    resources: [bulkheads]
    verbs: [get, list, watch]
{{- end }}
