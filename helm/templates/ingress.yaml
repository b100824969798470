{{- if .Values.ingress.enabled }}
{{- $own := list $ "console" }}
{{- $host := (urlParse .Values.console.url).hostname | lower -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "supervisor.metadata" $own | nindent 2 }}
  {{- with .Values.ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "supervisor.name" $own }}, port: {name: http}}
{{- end }}
