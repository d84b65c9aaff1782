{{- $operator := list . "operator" }}
{{- $external := .Values.externalRedis }}
{{- $makesOwnUrl := include "bulkheads.operatorMakesPasswords" . | empty | not }}
{{- $mounts := .Values.extraVolumeMounts }}
{{- $volumes := .Values.extraVolumes }}
{{- if not $makesOwnUrl }}
{{- $name := $external.existingSecret | default (printf "%s-operator" (include "bulkheads.fullname" .)) }}
{{- $key := $external.existingSecret | empty | ternary "BULKHEADS_REDIS_URL" $external.key }}
{{- $mounts = append $mounts (dict "name" "bulkheads-redis" "mountPath" "/etc/bulkheads-redis" "readOnly" true) }}
{{- $volumes = append $volumes (dict "name" "bulkheads-redis" "secret" (dict "secretName" $name "items" (list (dict "key" $key "path" "url")))) }}
{{- else if .Values.redis.tls.existingSecret }}
{{- /* Only the authority: the operator has no use for Redis's private key. */}}
{{- $mounts = append $mounts (dict "name" "bulkheads-redis" "mountPath" "/etc/bulkheads-redis" "readOnly" true) }}
{{- $volumes = append $volumes (dict "name" "bulkheads-redis" "secret" (dict "secretName" .Values.redis.tls.existingSecret "items" (list (dict "key" "ca.crt" "path" "ca.crt")))) }}
{{- end -}}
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
            - name: BULKHEADS_REDIS_URL_FILE
              {{- /* Not in an emptyDir, since `kubectl drain` refuses to evict a pod that has one. */}}
              value: {{ $makesOwnUrl | ternary "/dev/shm/redis-url" "/etc/bulkheads-redis/url" }}
            {{- if include "bulkheads.operatorMakesSecrets" . }}
            - name: BULKHEADS_CREDENTIALS
              value: {{ .Release.Namespace }}/{{ include "bulkheads.fullname" . }}-credentials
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
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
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
