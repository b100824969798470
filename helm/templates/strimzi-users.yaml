{{- /* The rights that `supervisor-stream acls` prints. A test keeps the two the same. */ -}}
{{- if .Values.strimzi.enabled }}
{{- $prefix := .Values.kafka.prefix }}
{{- $changelog := "supervisor-state-changelog" }}
{{- $inputs := list "commands" "outcomes" "proposals" }}
{{- $record := list "approved" "revise" "blocked" "escalations" "audit" }}
{{- $all := concat $inputs $record (list "replies" $changelog) }}
{{- $rights := dict
  "processor" (dict "Read" (append $inputs $changelog) "Write" $all)
  "worker" (dict "Read" (list "replies") "Write" (list "proposals"))
  "executor" (dict "Read" (list "approved") "Write" (list "outcomes"))
  "console" (dict "Read" (append $record $changelog) "Write" (list "commands"))
  "halt" (dict "Read" (list "audit") "Write" (list "commands"))
  "auditor" (dict "Read" $record)
  "admin" (dict "Read" (list $changelog "audit") "Write" (list $changelog "audit") "Create" $all "Describe" $all "DescribeConfigs" $all)
}}
{{- $holders := list (print "processor=" (include "supervisor.kafka.user" (list $ "processor"))) }}
{{- if .Values.console.enabled }}
{{- $holders = append $holders (print "console=" (include "supervisor.kafka.user" (list $ "console"))) }}
{{- end }}
{{- range $name, $_ := include "supervisor.executors" $ | fromYaml }}
{{- $holders = append $holders (print "executor:" $name "=" (include "supervisor.kafka.user" (list $ (print "executor-" $name)))) }}
{{- end }}
{{- $users := list }}
{{- range concat $holders .Values.strimzi.roles }}
{{- $what := splitn "=" 2 . }}
{{- $role := (splitn ":" 2 $what._0)._0 }}
{{- $executor := ternary ((splitn ":" 2 $what._0)._1 | default "default") "" (eq $role "executor") }}
{{- $user := $what._1 | default (printf "%ssupervisor-%s-%s" $prefix $role $executor | trimSuffix "-") }}
{{- if not (regexMatch `^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$` $user) }}
{{- fail (printf "A KafkaUser cannot be called %q: name the %s's user in lower-case letters, digits, - and ." $user $role) }}
{{- else if has $user $users }}
{{- fail (printf "The Kafka user %q has two roles: in strimzi.roles, give each role a user of its own." $user) }}
{{- else if has $executor (list "supervisor" "supervisor-notifications") }}
{{- fail (printf "In strimzi.roles, an executor cannot be called %s: that group is taken." $executor) }}
{{- end }}
{{- $users = append $users $user }}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: {{ quote $user }}
  namespace: {{ $.Values.strimzi.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- include "supervisor.labels" (list $ "kafka") | nindent 4 }}
    strimzi.io/cluster: {{ quote $.Values.strimzi.cluster }}
spec:
  authentication: {type: {{ $.Values.kafka.auth }}}
  authorization:
    type: simple
    acls:
      {{- range $topic := $all }}
      {{- $operations := list }}
      {{- range $operation, $topics := get $rights $role }}
      {{- if has $topic $topics }}{{ $operations = append $operations $operation }}{{ end }}
      {{- end }}
      {{- with $operations }}
      - resource: {type: topic, name: "{{ $prefix }}{{ $topic }}", patternType: literal}
        operations: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if $executor }}
      - resource: {type: group, name: "{{ $prefix }}{{ $executor }}", patternType: literal}
        operations: [Read]
      {{- else if has $role (list "processor" "admin") }}
      - resource: {type: group, name: "{{ $prefix }}supervisor", patternType: literal}
        operations: [{{ ternary "Read" "Describe" (eq $role "processor") }}]
      {{- range until (int $.Values.topics.partitions) }}
      - resource: {type: transactionalId, name: "{{ $prefix }}supervisor-{{ . }}", patternType: literal}
        operations: [Write]
      {{- end }}
      {{- end }}
      {{- if eq $role "console" }}
      - resource: {type: group, name: "{{ $prefix }}supervisor", patternType: literal}
        operations: [Describe]
      - resource: {type: group, name: "{{ $prefix }}supervisor-notifications", patternType: literal}
        operations: [Read]
      {{- end }}
      {{- if eq $role "admin" }}
      - resource: {type: cluster}
        operations: [Describe, DescribeConfigs]
      {{- end }}
{{- end }}
{{- end }}
