{{- if .Values.policyCheck.enabled }}
{{- $check := .Values.policyCheck }}
{{- $own := list $ "policy-check" }}
{{- $files := dict "policy.yaml" .Values.policy }}
{{- with $check.tests }}{{ $_ := set $files "policy.test.yaml" . }}{{ end }}
# A copy of its own: when a hook runs, the release's ConfigMap is absent or still holds the old policy.
apiVersion: v1
kind: ConfigMap
data:
  {{- toYaml $files | nindent 2 }}
metadata:
  {{- include "supervisor.metadata" $own | nindent 2 }}
  annotations:
    {{- include "supervisor.hook" -20 | nindent 4 }}
---
{{ include "supervisor.job" (concat $own (list -10 0)) }}
      containers:
        - {{ include "supervisor.container" (append $own .Values.jobs) | nindent 10 | trim }}
          args:
            - {{ ternary "check" "test" (empty $check.tests) }}
            - /etc/supervisor/policy/policy.yaml
            {{- if $check.strict }}
            - --strict
            {{- end }}
          {{- with .Values.jobs.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: policy, mountPath: /etc/supervisor/policy, readOnly: true}
            {{- include "supervisor.more" .Values.jobs.extraVolumeMounts | nindent 12 }}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 64Mi}}
        - {name: policy, configMap: {name: {{ include "supervisor.name" $own }}}}
        {{- include "supervisor.more" .Values.jobs.extraVolumes | nindent 8 }}
{{- end }}
