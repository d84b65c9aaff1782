{{- define "bulkheads.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* At most 46 characters, because Redis's StatefulSet adds 6 and its name may have 52. */}}
{{- define "bulkheads.fullname" -}}
{{- $name := include "bulkheads.name" . }}
{{- $full := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $full | trunc 46 | trimSuffix "-" }}
{{- end }}

{{/* For roles outside the release's namespace, where another release may have the same name. */}}
{{- define "bulkheads.rolePrefix" -}}
{{ .Release.Namespace }}:{{ include "bulkheads.fullname" . }}
{{- end }}

{{- define "bulkheads.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (include "bulkheads.fullname" .) }}
{{- end }}

{{/* The next three take (list $ COMPONENT). */}}
{{- define "bulkheads.selector" -}}
app.kubernetes.io/name: {{ include "bulkheads.name" (first .) | quote }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "bulkheads.labels" -}}
{{- $ := first . -}}
{{ include "bulkheads.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end }}

{{- define "bulkheads.metadata" -}}
name: {{ include "bulkheads.fullname" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "bulkheads.labels" . | nindent 2 }}
{{- end }}

{{/*
What the operator's pods and Redis's have in common. Both take (list $ VALUES COMPONENT).
The labels carry no version, so that a new chart alone does not restart Redis.
*/}}
{{- define "bulkheads.podMetadata" -}}
{{- $ := first . }}
{{- $values := index . 1 -}}
labels:
  {{- merge (include "bulkheads.selector" (list $ (last .)) | fromYaml) $values.podLabels | toYaml | nindent 2 }}
annotations:
  {{- $annotations := dict "kubectl.kubernetes.io/default-container" (last .) }}
  {{- merge $annotations $values.podAnnotations | toYaml | nindent 2 }}
{{- end }}

{{- define "bulkheads.podSpec" -}}
{{- $values := index . 1 -}}
enableServiceLinks: false
{{- $security := $values.podSecurityContext }}
{{- $ownId := get (dict "operator" 65532 "redis" 999) (last .) }}
{{- if (first .).Capabilities.APIVersions.Has "security.openshift.io/v1" }}
  {{- /* OpenShift picks the ids itself, and refuses a pod that asks for others. Those that a user set stay. */}}
  {{- range list "runAsUser" "runAsGroup" }}
    {{- if eq (get $security . | int) $ownId }}{{ $security = omit $security . }}{{ end }}
  {{- end }}
{{- end }}
securityContext:
  {{- toYaml $security | nindent 2 }}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $field := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
{{- with get $values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}
