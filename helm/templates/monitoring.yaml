{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "supervisor.metadata" (list $ "processor") | nindent 2 }}
    {{- include "supervisor.more" $monitoring.serviceMonitor.labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "supervisor.selector" (list $ "processor") | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ $monitoring.serviceMonitor.interval }}}
{{- end }}
{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "supervisor.metadata" (list $ "alerts") | nindent 2 }}
    {{- include "supervisor.more" $monitoring.prometheusRule.labels | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
data:
  {{- dict "supervisor-stream.json" (.Files.Get "files/dashboard.json") | toYaml | nindent 2 }}
metadata:
  {{- include "supervisor.metadata" (list $ "dashboard") | nindent 2 }}
    {{- include "supervisor.more" $monitoring.dashboard.labels | nindent 4 }}
{{- end }}
