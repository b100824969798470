{{/* How a pod reaches Kafka as its own user. Each takes (list $ ROLE): processor, console, admin or executor-NAME. */}}

{{/* The role's own values, as YAML. */}}
{{- define "supervisor.kafka.own" -}}
{{- $values := (first .).Values -}}
{{- if hasPrefix "executor-" (last .) -}}
{{- get $values.executors (trimPrefix "executor-" (last .)) | toYaml -}}
{{- else -}}
{{- get $values (ternary "topics" (last .) (eq (last .) "admin")) | toYaml -}}
{{- end -}}
{{- end -}}

{{- define "supervisor.kafka.user" -}}
{{- $own := include "supervisor.kafka.own" . | fromYaml -}}
{{- $own.kafkaUser | default (printf "%ssupervisor-%s" (first .).Values.kafka.prefix (last .)) -}}
{{- end -}}

{{- define "supervisor.kafka.secret" -}}
{{- $own := include "supervisor.kafka.own" . | fromYaml -}}
{{- $own.kafkaSecret | default (include "supervisor.kafka.user" .) -}}
{{- end -}}

{{- define "supervisor.kafka.env" -}}
{{- $kafka := (first .).Values.kafka -}}
{{- $own := include "supervisor.kafka.own" . | fromYaml -}}
- {name: SUPERVISOR_BROKER, value: {{ quote $kafka.broker }}}
- {name: SUPERVISOR_PREFIX, value: {{ quote $kafka.prefix }}}
{{- if $kafka.tls }}
- {name: SUPERVISOR_KAFKA_TLS, value: "true"}
{{- end }}
{{- if $kafka.caSecret }}
- {name: SUPERVISOR_KAFKA_CA_FILE, value: /etc/supervisor/kafka-ca/ca.crt}
{{- end }}
{{- if eq $kafka.auth "tls" }}
- {name: SUPERVISOR_KAFKA_CERT_FILE, value: /etc/supervisor/kafka-user/user.crt}
- {name: SUPERVISOR_KAFKA_KEY_FILE, value: /etc/supervisor/kafka-user/user.key}
{{- else if eq $kafka.auth "oauth" }}
- {name: SUPERVISOR_KAFKA_OAUTH_TOKEN_URL, value: {{ quote $kafka.oauth.tokenUrl }}}
- {name: SUPERVISOR_KAFKA_OAUTH_CLIENT_ID, value: {{ include "supervisor.kafka.user" . | quote }}}
- {name: SUPERVISOR_KAFKA_OAUTH_CLIENT_SECRET_FILE, value: /etc/supervisor/kafka-user/password}
- {name: SUPERVISOR_KAFKA_OAUTH_SCOPE, value: {{ quote $kafka.oauth.scope }}}
- {name: SUPERVISOR_KAFKA_OAUTH_AUDIENCE, value: {{ quote $kafka.oauth.audience }}}
{{- else if eq $kafka.auth "service-account-token" }}
- {name: SUPERVISOR_KAFKA_OAUTH_TOKEN_FILE, value: /etc/supervisor/kafka-user/token}
{{- else if eq $kafka.auth "aws-msk-iam" }}
- {name: SUPERVISOR_KAFKA_SASL_MECHANISM, value: AWS_MSK_IAM}
- {name: SUPERVISOR_KAFKA_AWS_REGION, value: {{ quote $kafka.awsRegion }}}
{{- else if ne $kafka.auth "none" }}
- {name: SUPERVISOR_KAFKA_SASL_MECHANISM, value: {{ upper $kafka.auth }}}
- {name: SUPERVISOR_KAFKA_USERNAME, value: {{ include "supervisor.kafka.user" . | quote }}}
- {name: SUPERVISOR_KAFKA_PASSWORD_FILE, value: /etc/supervisor/kafka-user/password}
{{- end }}
{{- with $own.kafkaExtensions }}
- {name: SUPERVISOR_KAFKA_OAUTH_EXTENSIONS, value: {{ quote . }}}
{{- end }}
{{- end -}}

{{/* With the temporary directory, which Faust needs. */}}
{{- define "supervisor.kafka.mounts" -}}
{{- $kafka := (first .).Values.kafka -}}
- {name: tmp, mountPath: /tmp}
{{- if $kafka.caSecret }}
- {name: kafka-ca, mountPath: /etc/supervisor/kafka-ca, readOnly: true}
{{- end }}
{{- if not (has $kafka.auth (list "none" "aws-msk-iam")) }}
- {name: kafka-user, mountPath: /etc/supervisor/kafka-user, readOnly: true}
{{- end }}
{{- end -}}

{{- define "supervisor.kafka.volumes" -}}
{{- $kafka := (first .).Values.kafka -}}
{{- $keys := $kafka.secretKeys -}}
- {name: tmp, emptyDir: {sizeLimit: 64Mi}}
{{- if $kafka.caSecret }}
{{ include "supervisor.secretVolume" (list "kafka-ca" $kafka.caSecret (dict "ca.crt" $keys.ca)) }}
{{- end }}
{{- if eq $kafka.auth "service-account-token" }}
- name: kafka-user
  projected:
    sources: [{serviceAccountToken: {audience: {{ quote $kafka.oauth.audience }}, path: token}}]
{{- else if not (has $kafka.auth (list "none" "aws-msk-iam")) }}
{{- $files := ternary (dict "user.crt" $keys.certificate "user.key" $keys.key) (dict "password" $keys.password) (eq $kafka.auth "tls") }}
{{ include "supervisor.secretVolume" (list "kafka-user" (include "supervisor.kafka.secret" .) $files) }}
{{- end }}
{{- end -}}
