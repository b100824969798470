{{- $network := .Values.networkPolicy }}
{{- if $network.enabled }}
{{- $pods := dict "processor" (dict "from" $network.metricsFrom "egress" $network.processorEgress) }}
{{- if .Values.console.enabled }}
{{- $_ := set $pods "console" (dict "from" $network.consoleFrom "egress" $network.consoleEgress) }}
{{- end }}
{{- if and .Values.topics.create (not .Values.strimzi.enabled) }}
{{- $_ := set $pods "topics" (dict "hook" true "closed" true) }}
{{- end }}
{{- /* Nothing may reach an executor's pod: its work comes only from `approved`, and its service is a tool. */}}
{{- range include "supervisor.executors" . | fromYaml }}
{{- $_ := set $pods .component (dict "closed" true "egress" .egress) }}
{{- end }}
{{- range $component, $pod := $pods }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "supervisor.metadata" (list $ $component) | nindent 2 }}
  {{- if $pod.hook }}
  # A hook too, or in a namespace that denies by default the job could not reach Kafka.
  annotations:
    {{- include "supervisor.hook" -5 | nindent 4 }}
  {{- end }}
spec:
  podSelector:
    matchLabels:
      {{- include "supervisor.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress{{ if $network.kafkaEgress }}, Egress{{ end }}]
  {{- if not $pod.closed }}
  ingress:
    - ports: [{port: http}]
      {{- with $pod.from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- end }}
  {{- with $network.kafkaEgress }}
  egress:
    # To any address, because where DNS is served differs between clusters.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- concat . ($pod.egress | default list) | toYaml | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
