{{- $operator := list . "operator" }}
{{- $external := .Values.externalRedis -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "bulkheads.metadata" $operator | nindent 2 }}
spec:
  replicas: {{ int .Values.replicaCount }}
  selector:
    matchLabels:
      {{- include "bulkheads.selector" $operator | nindent 6 }}
  template:
    metadata:
      {{- include "bulkheads.podMetadata" (list . .Values "operator") | nindent 6 }}
    spec:
      {{- include "bulkheads.podSpec" (list . .Values "operator") | nindent 6 }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "bulkheads.selector" $operator | nindent 20 }}
      {{- end }}
      serviceAccountName: {{ include "bulkheads.serviceAccountName" . | quote }}
      containers:
        - name: operator
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [bulkheads-operator, run]
          env:
            - name: BULKHEADS_REDIS_URL
              valueFrom:
                secretKeyRef:
                  {{- if $external.existingSecret }}
                  name: {{ quote $external.existingSecret }}
                  key: {{ quote $external.key }}
                  {{- else }}
                  name: {{ include "bulkheads.fullname" . }}-operator
                  key: BULKHEADS_REDIS_URL
                  {{- end }}
            - name: BULKHEADS_INSTALLATION
              value: {{ .Release.Namespace }}/{{ .Release.Name }}
            {{- if not $external.existingSecret }}
            - name: BULKHEADS_OWNS_REDIS
              value: "true"
            {{- end }}
            {{- with .Values.watchNamespaces }}
            - name: BULKHEADS_WATCH_NAMESPACES
              value: {{ join "," . | quote }}
            {{- end }}
            - name: BULKHEADS_REPLICAS
              value: {{ max 1 .Values.replicaCount | quote }}
            - name: BULKHEADS_LISTEN
              value: "{{ .Values.listenHost }}:8080"
            - name: BULKHEADS_LOG_FORMAT
              value: {{ .Values.logFormat }}
            - name: BULKHEADS_LOG_LEVEL
              value: {{ .Values.logLevel }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          {{- with .Values.extraVolumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with .Values.extraVolumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "bulkheads.metadata" $operator | nindent 2 }}
spec:
  selector:
    {{- include "bulkheads.selector" $operator | nindent 4 }}
  # The metrics matter most while the operator is not ready.
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- if gt (int .Values.replicaCount) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "bulkheads.metadata" $operator | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "bulkheads.selector" $operator | nindent 6 }}
{{- end }}
