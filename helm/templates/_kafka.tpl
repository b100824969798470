{{/* How a pod reaches Kafka as its own user. Each takes (list $ ROLE): processor, console or admin. */}}

{{- define "supervisor.kafka.user" -}}
{{- $ := first . -}}
{{- $own := get $.Values (ternary "topics" (last .) (eq (last .) "admin")) -}}
{{- $own.kafkaUser | default (printf "%ssupervisor-%s" $.Values.kafka.prefix (last .)) -}}
{{- end -}}

{{- define "supervisor.kafka.secret" -}}
{{- $own := get (first .).Values (ternary "topics" (last .) (eq (last .) "admin")) -}}
{{- $own.kafkaSecret | default (include "supervisor.kafka.user" .) -}}
{{- end -}}

{{- define "supervisor.kafka.env" -}}
{{- $kafka := (first .).Values.kafka -}}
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
{{- else if ne $kafka.auth "none" }}
- {name: SUPERVISOR_KAFKA_SASL_MECHANISM, value: {{ upper $kafka.auth }}}
- {name: SUPERVISOR_KAFKA_USERNAME, value: {{ include "supervisor.kafka.user" . | quote }}}
- {name: SUPERVISOR_KAFKA_PASSWORD_FILE, value: /etc/supervisor/kafka-user/password}
{{- end }}
{{- end -}}

{{/* With the temporary directory, which Faust needs. */}}
{{- define "supervisor.kafka.mounts" -}}
{{- $kafka := (first .).Values.kafka -}}
- {name: tmp, mountPath: /tmp}
{{- if $kafka.caSecret }}
- {name: kafka-ca, mountPath: /etc/supervisor/kafka-ca, readOnly: true}
{{- end }}
{{- if ne $kafka.auth "none" }}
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
{{- if ne $kafka.auth "none" }}
{{- $files := ternary (dict "user.crt" $keys.certificate "user.key" $keys.key) (dict "password" $keys.password) (eq $kafka.auth "tls") }}
{{ include "supervisor.secretVolume" (list "kafka-user" (include "supervisor.kafka.secret" .) $files) }}
{{- end }}
{{- end -}}
