{{- /* What the schema cannot say in plain words. Every mistake is reported at once. */ -}}
{{- $v := .Values -}}
{{- $console := $v.console -}}
{{- $wrong := list -}}

{{- if not $v.kafka.broker -}}
{{- $wrong = append $wrong "kafka.broker is not set: give Kafka's address, as in --set kafka.broker=kafka:9092" -}}
{{- else if not (regexMatch `^([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5}( *, *([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5})*$` $v.kafka.broker) -}}
{{- $wrong = append $wrong "kafka.broker is not an address: write HOST:PORT with no scheme, and commas between several" -}}
{{- end -}}
{{- if not $v.image.repository -}}
{{- $wrong = append $wrong "image.repository is not set: no image is published, so build the Dockerfile, push it, and say where" -}}
{{- end -}}
{{- if not (trim $v.policy) -}}
{{- $wrong = append $wrong "policy is not set: pass --set-file policy=policy.yaml (`supervisor-stream init` writes one)" -}}
{{- else if regexMatch `^[^\s:]+\.ya?ml$` $v.policy -}}
{{- $wrong = append $wrong "policy is a file's name, not its text: use --set-file, not --set" -}}
{{- end -}}
{{- if and (not $v.unsigned) (not $v.processor.keyringSecret) -}}
{{- $wrong = append $wrong "processor.keyringSecret is not set: name the Secret that has keyring.json" -}}
{{- end -}}

{{- $roles := list "processor" -}}
{{- if and $v.topics.create (not $v.strimzi.enabled) -}}{{- $roles = append $roles "admin" -}}{{- end -}}
{{- if $console.enabled -}}
{{- $roles = append $roles "console" -}}
{{- range $name, $value := dict "url" $console.url "oidc.issuer" $console.oidc.issuer "oidc.clientId" $console.oidc.clientId "roles" $console.roles -}}
{{- if not $value -}}
{{- $wrong = append $wrong (printf "console.%s is not set: the console does not start without sign-in" $name) -}}
{{- end -}}
{{- end -}}
{{- if regexMatch `^[^\s:]+\.ya?ml$` $console.notifications -}}
{{- $wrong = append $wrong "console.notifications is a file's name, not its text: use --set-file, not --set" -}}
{{- end -}}
{{- if and (not $v.unsigned) (not $console.keySecret) -}}
{{- $wrong = append $wrong "console.keySecret is not set: name the Secret that has console.key" -}}
{{- end -}}
{{- if and $v.unsigned (not $console.sessionSecret) (gt (int $console.replicas) 1) -}}
{{- $wrong = append $wrong "console.sessionSecret is not set: with no key, it is what lets replicas accept each other's sign-ins" -}}
{{- end -}}
{{- if and $v.networkPolicy.enabled $v.networkPolicy.kafkaEgress (not $v.networkPolicy.consoleEgress) -}}
{{- $wrong = append $wrong "networkPolicy.consoleEgress is not set: the console could not reach its sign-in provider" -}}
{{- end -}}
{{- else if $v.ingress.enabled -}}
{{- $wrong = append $wrong "ingress.enabled needs console.enabled: nothing else is served through it" -}}
{{- end -}}

{{- $executors := include "supervisor.executors" $ | fromYaml -}}
{{- range $name, $own := $v.executors -}}
{{- if and $own.service (not (hasKey $executors $name)) -}}
{{- $wrong = append $wrong (printf "executors.%s.to is not set: give the service's address, as in http://127.0.0.1:8000" $name) -}}
{{- end -}}
{{- end -}}
{{- range $name, $executor := $executors -}}
{{- $roles = append $roles (print "executor-" $name) -}}
{{- if and $executor.service (not $executor.service.startupProbe) -}}
{{- $wrong = append $wrong (printf "executors.%s.service.startupProbe is not set: calls would fail until the service is up" $name) -}}
{{- end -}}
{{- if and $v.networkPolicy.enabled $v.networkPolicy.kafkaEgress (not $executor.service) (not $executor.egress) -}}
{{- $wrong = append $wrong (printf "executors.%s.egress is not set: the executor could not reach its service" $name) -}}
{{- end -}}
{{- end -}}

{{- range $roles -}}
{{- $where := regexReplaceAll "^executor-" . "executors." -}}
{{- if has $v.kafka.auth (list "service-account-token" "aws-msk-iam") -}}
{{- $pod := ternary (get $executors (trimPrefix "executor-" .)) (get $v (ternary "jobs" . (eq . "admin"))) (hasPrefix "executor-" .) -}}
{{- if not $pod.serviceAccountName -}}
{{- $wrong = append $wrong (printf "%s.serviceAccountName is not set: it is who that pod is to Kafka" (ternary "jobs" $where (eq . "admin"))) -}}
{{- end -}}
{{- else if ne $v.kafka.auth "none" -}}
{{- $secret := include "supervisor.kafka.secret" (list $ .) -}}
{{- if not (regexMatch `^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$` $secret) -}}
{{- $wrong = append $wrong (printf "%s.kafkaSecret must be set: a Secret cannot be called %q" (ternary "topics" $where (eq . "admin")) $secret) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- if and (eq $v.kafka.auth "oauth") (not $v.kafka.oauth.tokenUrl) -}}
{{- $wrong = append $wrong "kafka.oauth.tokenUrl is not set: give the provider's token_endpoint" -}}
{{- else if and (eq $v.kafka.auth "service-account-token") (not $v.kafka.oauth.audience) -}}
{{- $wrong = append $wrong "kafka.oauth.audience is not set: without it, the token would also be good for Kubernetes itself" -}}
{{- end -}}

{{- if $v.strimzi.enabled -}}
{{- if not $v.strimzi.cluster -}}
{{- $wrong = append $wrong "strimzi.cluster is not set: name the Kafka resource" -}}
{{- end -}}
{{- if not (has $v.kafka.auth (list "scram-sha-512" "tls")) -}}
{{- $wrong = append $wrong "strimzi.enabled needs kafka.auth to be scram-sha-512 or tls: Strimzi's users sign in no other way" -}}
{{- end -}}
{{- end -}}

{{- with $wrong -}}
{{- fail (printf "\n\nThese values need changing:\n  - %s" (join "\n  - " .)) -}}
{{- end -}}
