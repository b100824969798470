{{/* What all pods share. Unless it says otherwise, each takes (list $ COMPONENT VALUES). */}}

{{- define "supervisor.pod.labels" -}}
{{- $own := include "supervisor.labels" (initial .) | fromYaml -}}
{{- merge $own (last .).podLabels | toYaml -}}
{{- end -}}

{{- define "supervisor.pod" -}}
{{- $ := first . -}}
# No pod calls Kubernetes.
automountServiceAccountToken: false
# A Service named supervisor would otherwise set SUPERVISOR_PORT, which is one of our options.
enableServiceLinks: false
securityContext:
  {{- toYaml $.Values.podSecurityContext | nindent 2 }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick (last .) "nodeSelector" "tolerations" "affinity" "priorityClassName" "serviceAccountName" }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "supervisor.container" -}}
{{- $ := first . -}}
{{- $image := $.Values.image -}}
name: {{ index . 1 }}
image: {{ print $image.repository (ternary (print ":" ($image.tag | default $.Chart.AppVersion)) (print "@" $image.digest) (empty $image.digest)) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- toYaml $.Values.securityContext | nindent 2 }}
resources:
  {{- toYaml (last .).resources | nindent 2 }}
{{- with (last .).extraEnvFrom }}
envFrom:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{/* Takes a list that may be empty, to go on the end of another. */}}
{{- define "supervisor.more" -}}
{{- with . }}{{ toYaml . }}{{ end -}}
{{- end -}}

{{/* Takes (list VOLUME SECRET (dict FILE KEY)). It is mounted whole, because a subPath never sees a change. */}}
{{- define "supervisor.secretVolume" -}}
- name: {{ first . }}
  secret:
    secretName: {{ index . 1 | quote }}
    defaultMode: 288  # 0440
    items:
      {{- range $file, $key := last . }}
      - {key: {{ quote $key }}, path: {{ $file }}}
      {{- end }}
{{- end -}}

{{/* Liveness never depends on Kafka or on a restore: a restart would help with neither. */}}
{{- define "supervisor.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end -}}

{{- define "supervisor.rollout" -}}
replicas: {{ int (last .).replicas }}
# One at a time, and an old pod goes only once its successor is ready.
strategy:
  type: RollingUpdate
  rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
minReadySeconds: 5
selector:
  matchLabels:
    {{- include "supervisor.selector" (initial .) | nindent 4 }}
{{- end -}}

{{- define "supervisor.spread" -}}
topologySpreadConstraints:
{{- with (last .).topologySpreadConstraints }}
  {{- toYaml . | nindent 2 }}
{{- else }}
  {{- $selector := include "supervisor.selector" (initial $) }}
  {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        {{- $selector | nindent 8 }}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "supervisor.disruptionBudget" -}}
{{- if gt (int (last .).replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "supervisor.metadata" (initial .) | nindent 2 }}
spec:
  maxUnavailable: {{ (last .).maxUnavailable }}
  # While Kafka is away no processor is ready, and that must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "supervisor.selector" (initial .) | nindent 6 }}
{{- end }}
{{- end -}}

{{/* Takes (list $ COMPONENT WEIGHT RETRIES). The caller adds `containers` and `volumes`. */}}
{{- define "supervisor.job" -}}
{{- $ := first . -}}
{{- $pod := list $ (index . 1) $.Values.jobs -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "supervisor.metadata" (initial $pod) | nindent 2 }}
  annotations:
    {{- include "supervisor.hook" (index . 2) | nindent 4 }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: {{ last . }}
  activeDeadlineSeconds: {{ int $.Values.jobs.timeoutSeconds }}
  template:
    metadata:
      labels:
        {{- include "supervisor.pod.labels" $pod | nindent 8 }}
      {{- with $.Values.jobs.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      {{- include "supervisor.pod" $pod | nindent 6 }}
{{- end -}}
