{{- if .Values.console.enabled }}
{{- $console := .Values.console }}
{{- $oidc := $console.oidc }}
{{- $own := list $ "console" }}
{{- $pod := append $own $console }}
{{- $access := dict "version" 1 "roles" $console.roles }}
{{- with $console.serviceAccounts }}{{ $_ := set $access "service_accounts" . }}{{ end }}
{{- $files := dict "access.yaml" (toYaml $access) }}
{{- $annotations := deepCopy $console.podAnnotations }}
{{- with $console.notifications }}
{{- $_ := set $files "notifications.yaml" . }}
{{- /* Unlike the access file, this one is read only at the start. */}}
{{- $_ := set $annotations "checksum/notifications" (sha256sum .) }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
data:
  {{- toYaml $files | nindent 2 }}
metadata:
  {{- include "supervisor.metadata" $own | nindent 2 }}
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
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "supervisor.pod" $pod | nindent 6 }}
      {{- include "supervisor.spread" $pod | nindent 6 }}
      # 5 s of preStop, the longest command and 5 s more, 10 s to leave Kafka, and 5 s to spare.
      terminationGracePeriodSeconds: {{ add $console.commandTimeoutSeconds 25 }}
      containers:
        - {{ include "supervisor.container" $pod | nindent 10 | trim }}
          args:
            - console
            - {{ print "--host=" .Values.listenAddress | quote }}
            - --port={{ int $console.port }}
            - {{ print "--url=" $console.url | quote }}
            - {{ ternary "--unsigned" "--console-key=/etc/supervisor/keys/console.key" .Values.unsigned }}
            - --command-timeout={{ int $console.commandTimeoutSeconds }}s
            - --access=/etc/supervisor/console/access.yaml
            {{- if $console.notifications }}
            - --notifications=/etc/supervisor/console/notifications.yaml
            {{- end }}
            {{- with $console.traceUrl }}
            - {{ print "--trace-url=" . | quote }}
            {{- end }}
            - {{ print "--oidc-issuer=" $oidc.issuer | quote }}
            - {{ print "--oidc-client-id=" $oidc.clientId | quote }}
            - {{ print "--oidc-scopes=" $oidc.scopes | quote }}
            - {{ print "--oidc-name-claim=" $oidc.nameClaim | quote }}
            - {{ print "--oidc-groups-claim=" $oidc.groupsClaim | quote }}
            {{- if $oidc.trustEmail }}
            - --oidc-trust-email
            {{- end }}
            {{- with $oidc.audience }}
            - {{ print "--oidc-audience=" . | quote }}
            {{- end }}
          env:
            {{- include "supervisor.kafka.env" $own | nindent 12 }}
            {{- with $oidc.secret }}
            - name: SUPERVISOR_OIDC_CLIENT_SECRET
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: client-secret}}
            {{- end }}
            {{- with $console.sessionSecret }}
            - name: SUPERVISOR_SESSION_SECRET
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: session-secret}}
            {{- end }}
            {{- include "supervisor.more" $console.extraEnv | nindent 12 }}
          ports:
            - {name: http, containerPort: {{ int $console.port }}}
          {{- include "supervisor.probes" $ | nindent 10 }}
          # Requests keep coming until every proxy has heard that this pod is going.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          volumeMounts:
            - {name: console, mountPath: /etc/supervisor/console, readOnly: true}
            {{- if not .Values.unsigned }}
            - {name: keys, mountPath: /etc/supervisor/keys, readOnly: true}
            {{- end }}
            {{- include "supervisor.kafka.mounts" $own | nindent 12 }}
            {{- include "supervisor.more" $console.extraVolumeMounts | nindent 12 }}
      volumes:
        - {name: console, configMap: {name: {{ include "supervisor.name" $own }}}}
        {{- if not .Values.unsigned }}
        {{- include "supervisor.secretVolume" (list "keys" $console.keySecret (dict "console.key" "console.key")) | nindent 8 }}
        {{- end }}
        {{- include "supervisor.kafka.volumes" $own | nindent 8 }}
        {{- include "supervisor.more" $console.extraVolumes | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "supervisor.metadata" $own | nindent 2 }}
spec:
  selector:
    {{- include "supervisor.selector" $own | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
{{- include "supervisor.disruptionBudget" $pod }}
{{- end }}
