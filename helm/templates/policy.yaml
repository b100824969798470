# The pods carry no checksum of this, on purpose: the processors follow the file, and need no restart.
apiVersion: v1
kind: ConfigMap
{{- /* The text goes first: Helm trims a document's end, and would take a block's last newline with it. */}}
data:
  {{- dict "policy.yaml" .Values.policy | toYaml | nindent 2 }}
metadata:
  {{- include "supervisor.metadata" (list $ "policy") | nindent 2 }}
