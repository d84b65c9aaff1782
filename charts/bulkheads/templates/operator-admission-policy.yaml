{{- /* A CEL expression that is true for the namespaces that clientNamespaceSelector selects. */}}
{{- define "bulkheads.selectorExpression" -}}
{{- $terms := list }}
{{- range $key, $value := .matchLabels }}
  {{- $terms = append $terms (printf "%q in variables.labels && variables.labels[%q] == %q" $key $key $value) }}
{{- end }}
{{- range .matchExpressions }}
  {{- $term := printf "%q in variables.labels" .key }}
  {{- if .values }}
    {{- $term = printf "%s && variables.labels[%q] in %s" $term .key (toJson .values) }}
  {{- end }}
  {{- $terms = append $terms (printf "%s(%s)" (has .operator (list "In" "Exists") | ternary "" "!") $term) }}
{{- end }}
{{- join " && " $terms | default "false" }}
{{- end }}

{{- if include "bulkheads.hasAdmissionPolicy" . }}
{{- $fullname := include "bulkheads.fullname" . }}
{{- $name := printf "%s.%s.secrets" .Release.Namespace $fullname }}
{{- $labels := include "bulkheads.labels" (list . "operator") }}
# RBAC confines the operator to Secrets of a few names. It cannot say of which type, nor in which namespaces
# while those may not exist yet.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- nindent 4 $labels }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: is-the-operator
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "bulkheads.serviceAccountName" . }}"
  variables:
    - name: labels
      expression: namespaceObject.metadata.labels
    - name: isOwn
      expression: >-
        request.namespace == {{ quote .Release.Namespace }} &&
        request.name in ["{{ $fullname }}-redis-server", "{{ $fullname }}-operator"]
    - name: isInClientNamespace
      expression: >-
        request.namespace in {{ toJson .Values.clientNamespaces }} ||
        {{ include "bulkheads.selectorExpression" .Values.clientNamespaceSelector }}
    - name: maker
      expression: >-
        oldObject == null ? "" : oldObject.metadata.?annotations[?"bulkheads.dev/installation"].orValue("")
    - name: madeIt
      expression: variables.maker == "{{ .Release.Namespace }}/{{ .Release.Name }}"
    - name: wasRendered
      expression: >-
        oldObject != null && variables.maker == "" &&
        oldObject.metadata.?labels[?"app.kubernetes.io/instance"].orValue("") == {{ quote .Release.Name }} &&
        oldObject.metadata.?labels[?"app.kubernetes.io/component"].orValue("") == "client"
  validations:
    # Kubernetes fills a Secret of the type kubernetes.io/service-account-token with that account's token.
    - expression: object == null || object.type == "Opaque"
      message: the operator may write only Opaque Secrets
      reason: Forbidden
    - expression: >-
        object == null || variables.isOwn || request.name == "bulkheads-redis" && variables.isInClientNamespace
      message: the operator may write only its own Secrets, and bulkheads-redis in a client namespace
      reason: Forbidden
    - expression: variables.madeIt || object != null && (oldObject == null || variables.isOwn || variables.wasRendered)
      message: the operator may delete only the Secrets that it made, and change none of another installation
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels:
    {{- nindent 4 $labels }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- end }}
