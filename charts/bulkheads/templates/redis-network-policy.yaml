{{- if and .Values.redis.networkPolicy.enabled (not .Values.externalRedis.existingSecret) }}
{{- $redis := list . "redis" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "bulkheads.metadata" $redis | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "bulkheads.selector" $redis | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379}, {port: 26379}]
      from:
        - podSelector:
            matchLabels:
              {{- include "bulkheads.selector" (list . "operator") | nindent 14 }}
        - podSelector:
            matchLabels:
              {{- include "bulkheads.selector" $redis | nindent 14 }}
        {{- with .Values.clientNamespaces }}
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
        {{- end }}
        {{- with .Values.clientNamespaceSelector }}
        - namespaceSelector: {{ toJson . }}
        {{- end }}
        {{- with .Values.redis.networkPolicy.extraFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
