{{- range $name, $executor := include "supervisor.executors" . | fromYaml }}
{{- $own := list $ $executor.component }}
{{- $pod := append $own $executor }}
{{- $user := list $ (print "executor-" $name) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "supervisor.metadata" $own | nindent 2 }}
spec:
  {{- include "supervisor.rollout" $pod | nindent 2 }}
  template:
    metadata:
      labels:
        {{- include "supervisor.pod.labels" $pod | nindent 8 }}
      {{- with $executor.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "supervisor.pod" $pod | nindent 6 }}
      {{- include "supervisor.spread" $pod | nindent 6 }}
      # A request that is cut short leaves its step `unknown`.
      terminationGracePeriodSeconds: {{ add $executor.drainTimeoutSeconds 30 }}
      {{- with $executor.service }}
      # As a native sidecar, the service is up before the executor starts, and stops after it.
      initContainers:
        {{- $usual := dict "name" "service" "securityContext" $.Values.securityContext }}
        - {{ merge (dict "restartPolicy" "Always") (mergeOverwrite (deepCopy $usual) .) | toYaml | nindent 10 | trim }}
      {{- end }}
      containers:
        - {{ include "supervisor.container" (list $ "executor" $executor) | nindent 10 | trim }}
          args:
            - executor
            - {{ print "--name=" $name | quote }}
            - {{ print "--to=" $executor.to | quote }}
            - {{ ternary "--unsigned" "--executor-key=/etc/supervisor/keys/executor.key" $.Values.unsigned }}
            - --concurrency={{ int $executor.concurrency }}
            - --drain-timeout={{ int $executor.drainTimeoutSeconds }}
            {{- if $executor.serviceTokenSecret }}
            - --service-token=/etc/supervisor/service/token
            {{- end }}
            - {{ print "--web-host=" $.Values.listenAddress | quote }}
            - --web-port={{ int $executor.port }}
          env:
            {{- include "supervisor.kafka.env" $user | nindent 12 }}
            {{- include "supervisor.more" $executor.extraEnv | nindent 12 }}
          ports:
            - {name: executor-health, containerPort: {{ int $executor.port }}}
          # There is no liveness probe: an executor that fails exits, and one that is finishing must be left alone.
          readinessProbe:
            httpGet: {path: /readyz, port: executor-health}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            {{- if not $.Values.unsigned }}
            - {name: keys, mountPath: /etc/supervisor/keys, readOnly: true}
            {{- end }}
            {{- if $executor.serviceTokenSecret }}
            - {name: service-token, mountPath: /etc/supervisor/service, readOnly: true}
            {{- end }}
            {{- include "supervisor.kafka.mounts" $user | nindent 12 }}
            {{- include "supervisor.more" $executor.extraVolumeMounts | nindent 12 }}
      volumes:
        {{- if not $.Values.unsigned }}
        {{- $secret := $executor.keySecret | default (print "supervisor-" $executor.component) }}
        {{- include "supervisor.secretVolume" (list "keys" $secret (dict "executor.key" "executor.key")) | nindent 8 }}
        {{- end }}
        {{- with $executor.serviceTokenSecret }}
        {{- include "supervisor.secretVolume" (list "service-token" . (dict "token" "token")) | nindent 8 }}
        {{- end }}
        {{- include "supervisor.kafka.volumes" $user | nindent 8 }}
        {{- include "supervisor.more" $executor.extraVolumes | nindent 8 }}
{{- include "supervisor.disruptionBudget" $pod }}
{{- end }}
