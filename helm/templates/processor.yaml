{{- $processor := .Values.processor }}
{{- $own := list $ "processor" }}
{{- $pod := append $own $processor -}}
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
      {{- with $processor.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "supervisor.pod" $pod | nindent 6 }}
      {{- include "supervisor.spread" $pod | nindent 6 }}
      terminationGracePeriodSeconds: {{ int $processor.terminationGracePeriodSeconds }}
      containers:
        - {{ include "supervisor.container" $pod | nindent 10 | trim }}
          args:
            - run
            - --policy=/etc/supervisor/policy/policy.yaml
            - {{ ternary "--unsigned" "--keyring=/etc/supervisor/keys/keyring.json" .Values.unsigned }}
            - --session-timeout={{ int $processor.sessionTimeoutSeconds }}
            - {{ print "--web-host=" .Values.listenAddress | quote }}
            - --web-port={{ int $processor.port }}
          env:
            {{- include "supervisor.kafka.env" $own | nindent 12 }}
            {{- include "supervisor.more" $processor.extraEnv | nindent 12 }}
          ports:
            - {name: http, containerPort: {{ int $processor.port }}}
          {{- include "supervisor.probes" $ | nindent 10 }}
          volumeMounts:
            - {name: policy, mountPath: /etc/supervisor/policy, readOnly: true}
            {{- if not .Values.unsigned }}
            - {name: keys, mountPath: /etc/supervisor/keys, readOnly: true}
            {{- end }}
            {{- include "supervisor.kafka.mounts" $own | nindent 12 }}
            {{- include "supervisor.more" $processor.extraVolumeMounts | nindent 12 }}
      volumes:
        - {name: policy, configMap: {name: {{ include "supervisor.name" (list $ "policy") }}}}
        {{- if not .Values.unsigned }}
        {{- include "supervisor.secretVolume" (list "keys" $processor.keyringSecret (dict "keyring.json" "keyring.json")) | nindent 8 }}
        {{- end }}
        {{- include "supervisor.kafka.volumes" $own | nindent 8 }}
        {{- include "supervisor.more" $processor.extraVolumes | nindent 8 }}
---
# Only for finding the pods to scrape, and one that is not ready has the most to tell.
apiVersion: v1
kind: Service
metadata:
  {{- include "supervisor.metadata" $own | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "supervisor.selector" $own | nindent 4 }}
  ports:
    - {name: http, port: {{ int $processor.port }}, targetPort: http}
{{- include "supervisor.disruptionBudget" $pod }}
