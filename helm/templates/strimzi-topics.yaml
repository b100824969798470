{{- /* The settings of `supervisor-stream topics create`. A test keeps the two the same. */ -}}
{{- if .Values.strimzi.enabled }}
{{- $topics := .Values.topics }}
{{- $namespace := .Values.strimzi.namespace | default .Release.Namespace }}
{{- $replicas := int ($topics.replicas | default 3) }}
{{- $auditMs := -1 }}
{{- if ne $topics.auditRetention "forever" }}
{{- $auditMs = mul (trimAll "hd" $topics.auditRetention | atoi) (ternary 86400000 3600000 (hasSuffix "d" $topics.auditRetention)) }}
{{- end }}
{{- $inputs := list "commands" "outcomes" "proposals" }}
{{- range $topic := concat $inputs (list "approved" "revise" "blocked" "escalations" "replies" "audit" "supervisor-state-changelog") }}
{{- $name := printf "%s-%s" (include "supervisor.fullname" $) $topic }}
{{- /* The operator would add the partitions, which cannot be undone, and the processors would stop. */}}
{{- if $.Capabilities.APIVersions.Has "kafka.strimzi.io/v1/KafkaTopic" }}
{{- with lookup "kafka.strimzi.io/v1" "KafkaTopic" $namespace $name }}
{{- if ne (int .spec.partitions) (int $topics.partitions) }}
{{- fail (printf "topics.partitions cannot change from %d: it decides where each tenant's state lives. Move to a new release and prefix with `state export` and `state import`." (int .spec.partitions)) }}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "supervisor.labels" (list $ "kafka") | nindent 4 }}
    strimzi.io/cluster: {{ quote $.Values.strimzi.cluster }}
  annotations:
    # Deleting this deletes the topic, so an uninstall would take the budgets and the audit log with it.
    helm.sh/resource-policy: keep
spec:
  topicName: {{ print $.Values.kafka.prefix $topic | quote }}
  partitions: {{ int $topics.partitions }}
  replicas: {{ $replicas }}
  config:
    min.insync.replicas: "{{ ternary 2 1 (ge $replicas 3) }}"
    unclean.leader.election.enable: "false"
    max.message.bytes: "{{ ternary 1048588 2097152 (has $topic $inputs) }}"
    cleanup.policy: {{ ternary "compact" "delete" (hasSuffix "changelog" $topic) }}
    {{- if has $topic $inputs }}
    message.timestamp.type: LogAppendTime
    {{- else if hasSuffix "changelog" $topic }}
    segment.bytes: "67108864"
    {{- else if eq $topic "audit" }}
    retention.ms: "{{ $auditMs }}"
    retention.bytes: "-1"
    {{- end }}
{{- end }}
{{- end }}
