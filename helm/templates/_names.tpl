{{/* Short enough for the longest suffix to fit a label's 63 characters. */}}
{{- define "supervisor.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (or (contains $name .Release.Name) (eq .Release.Name "supervisor")) -}}
{{- $full := .Values.fullnameOverride | default $joined -}}
{{- if gt (len $full) 50 -}}
{{- printf "%s-%s" (trunc 41 $full | trimAll "-.") (sha256sum $full | trunc 8) -}}
{{- else -}}
{{- $full -}}
{{- end -}}
{{- end -}}

{{/* This and the others take (list $ COMPONENT). */}}
{{- define "supervisor.name" -}}
{{- $name := printf "%s-%s" (include "supervisor.fullname" (first .)) (last .) -}}
{{- /* An executor's name may be long. */ -}}
{{- ternary (printf "%s-%s" (trunc 54 $name | trimAll "-.") (sha256sum $name | trunc 8)) $name (gt (len $name) 63) -}}
{{- end -}}

{{- define "supervisor.selector" -}}
{{- $ := first . -}}
app.kubernetes.io/name: {{ $.Values.nameOverride | default $.Chart.Name | quote }}
app.kubernetes.io/instance: {{ $.Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "supervisor.labels" -}}
{{- $ := first . -}}
{{ include "supervisor.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "supervisor.metadata" -}}
name: {{ include "supervisor.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "supervisor.labels" . | nindent 2 }}
{{- end -}}

{{/* Takes a weight. What fails stays until the next attempt, so that its log can be read. */}}
{{- define "supervisor.hook" -}}
helm.sh/hook: pre-install,pre-upgrade
helm.sh/hook-weight: {{ quote . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}

{{/* Takes $. The executors that the chart runs, by name, each with its defaults and its component, as YAML. */}}
{{- define "supervisor.executors" -}}
{{- $found := dict -}}
{{- range $name, $own := .Values.executors -}}
{{- $executor := mergeOverwrite (deepCopy $.Values.executorDefaults) $own -}}
{{- if $executor.to -}}
{{- $_ := set $executor "component" (print "executor-" (regexReplaceAll "[._]" (lower $name) "-")) -}}
{{- $_ := set $found $name $executor -}}
{{- end -}}
{{- end -}}
{{- toYaml $found -}}
{{- end -}}
