{{/* What all containers of a Redis pod have. They run the scripts of files/redis. It ends in a list of variables. */}}
{{- define "bulkheads.redisContainer" -}}
image: "{{ .Values.redis.image.repository }}:{{ required "redis.image.tag is required" .Values.redis.image.tag }}"
imagePullPolicy: {{ .Values.redis.image.pullPolicy }}
securityContext:
  {{- toYaml .Values.redis.securityContext | nindent 2 }}
volumeMounts:
  - {name: scripts, mountPath: /opt/bulkheads, readOnly: true}
  - {name: acl, mountPath: /etc/bulkheads, readOnly: true}
  {{- if .Values.redis.tls.existingSecret }}
  - {name: tls, mountPath: /etc/bulkheads-tls, readOnly: true}
  {{- end }}
env:
  - name: POD_NAME
    valueFrom:
      fieldRef: {fieldPath: metadata.name}
  - name: OWN_HOST
    value: $(POD_NAME).{{ .Release.Namespace }}.svc
  - name: REDIS_HOSTS
    value: {{ include "bulkheads.redisPodHosts" . | quote }}
{{- end }}

{{/* Turns a dict of settings into arguments of redis-server. */}}
{{- define "bulkheads.redisArguments" -}}
{{- $arguments := list }}
{{- range $setting, $value := . }}
  {{- if kindIs "bool" $value }}
    {{- $value = ternary "yes" "no" $value }}
  {{- else if not (kindIs "string" $value) }}
    {{- $value = int64 $value | toString }}
  {{- end }}
  {{- $arguments = concat $arguments (list (printf "--%s" $setting) $value) }}
{{- end }}
{{- toJson $arguments }}
{{- end }}

{{- if not .Values.externalRedis.existingSecret }}
{{- $redis := list . "redis" }}
{{- $name := printf "%s-redis" (include "bulkheads.fullname" .) }}
{{- $isReplicated := include "bulkheads.redisIsReplicated" . }}
{{- $scripts := dict "checksum/scripts" ((.Files.Glob "files/redis/*.sh").AsConfig | sha256sum) }}
{{- $podValues := merge (dict "podAnnotations" $scripts) .Values.redis }}
# A StatefulSet never runs two copies of a pod at once. Two primaries would each admit up to the limit.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "bulkheads.metadata" $redis | nindent 2 }}
spec:
  replicas: {{ int .Values.redis.replicas }}
  serviceName: {{ $name }}
  # No pod of three becomes ready alone. And a pod that never became ready must not block the upgrade that
  # would fix it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "bulkheads.selector" $redis | nindent 6 }}
  template:
    metadata:
      {{- include "bulkheads.podMetadata" (list . $podValues "redis") | nindent 6 }}
    spec:
      {{- include "bulkheads.podSpec" (list . .Values.redis "redis") | nindent 6 }}
      {{- if and $isReplicated (not .Values.redis.topologySpreadConstraints) }}
      topologySpreadConstraints:
        # Pods share a node only if there are fewer than three that they may run on.
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels:
              {{- include "bulkheads.selector" $redis | nindent 14 }}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "bulkheads.selector" $redis | nindent 14 }}
      {{- end }}
      automountServiceAccountToken: false
      containers:
        - name: redis
          {{- include "bulkheads.redisContainer" . | nindent 10 }}
            - name: MEMORY_LIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
            - name: MAX_MEMORY_PERCENT
              value: {{ int .Values.redis.maxMemoryPercent | quote }}
            # For a redis-cli that is run with `kubectl exec`.
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: {{ $name }}-server, key: password}
          command: [sh, /opt/bulkheads/start-redis.sh]
          args: {{ include "bulkheads.redisArguments" .Values.redis.extraConfig }}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec: {command: [sh, /opt/bulkheads/probe.sh, redis-has-the-data]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
          livenessProbe:
            exec: {command: [sh, /opt/bulkheads/probe.sh, redis-lives]}
            timeoutSeconds: 5
            terminationGracePeriodSeconds: 1
          lifecycle:
            preStop:
              exec: {command: [sh, /opt/bulkheads/hand-over.sh]}
          resources:
            {{- toYaml .Values.redis.resources | nindent 12 }}
        - name: sentinel
          {{- include "bulkheads.redisContainer" . | nindent 10 }}
          command: [sh, /opt/bulkheads/start-sentinel.sh]
          args: {{ include "bulkheads.redisArguments" (pick .Values.redis.extraConfig "maxclients" "tls-protocols" "tls-ciphers" "tls-ciphersuites") }}
          ports:
            - {name: sentinel, containerPort: 26379}
          {{- if $isReplicated }}
          startupProbe:
            exec: {command: [sh, /opt/bulkheads/probe.sh, pod-has-joined]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 300
          {{- end }}
          livenessProbe:
            exec: {command: [sh, /opt/bulkheads/probe.sh, sentinel-lives]}
            timeoutSeconds: 5
            terminationGracePeriodSeconds: 1
          lifecycle:
            preStop:
              exec: {command: [sh, /opt/bulkheads/outlast-redis.sh]}
          resources:
            {{- toYaml .Values.redis.sentinelResources | nindent 12 }}
        - name: caretaker
          {{- include "bulkheads.redisContainer" . | nindent 10 }}
          command: [sh, /opt/bulkheads/caretaker.sh]
          resources:
            {{- toYaml .Values.redis.caretakerResources | nindent 12 }}
      volumes:
        - name: scripts
          configMap: {name: {{ $name }}-scripts}
        - name: acl
          secret:
            secretName: {{ $name }}-server
            items:
              - {key: users.acl, path: users.acl}
              - {key: password, path: password}
        {{- with .Values.redis.tls.existingSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            items:
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
              - {key: ca.crt, path: ca.crt}
        {{- end }}
{{- end }}
