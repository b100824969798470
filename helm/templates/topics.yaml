{{- if and .Values.topics.create (not .Values.strimzi.enabled) }}
{{- $own := list $ "topics" }}
{{- $user := list $ "admin" }}
{{- include "supervisor.job" (concat $own (list 0 2)) }}
      containers:
        - {{ include "supervisor.container" (append $own .Values.jobs) | nindent 10 | trim }}
          args:
            - topics
            - create
            - --partitions={{ int .Values.topics.partitions }}
            - --audit-retention={{ .Values.topics.auditRetention }}
            {{- with .Values.topics.replicas }}
            - --replicas={{ int . }}
            {{- end }}
            {{- range .Values.topics.leaveOut }}
            - {{ print "--leave-out=" . | quote }}
            {{- end }}
          env:
            {{- include "supervisor.kafka.env" $user | nindent 12 }}
            {{- include "supervisor.more" .Values.jobs.extraEnv | nindent 12 }}
          volumeMounts:
            {{- include "supervisor.kafka.mounts" $user | nindent 12 }}
            {{- include "supervisor.more" .Values.jobs.extraVolumeMounts | nindent 12 }}
      volumes:
        {{- include "supervisor.kafka.volumes" $user | nindent 8 }}
        {{- include "supervisor.more" .Values.jobs.extraVolumes | nindent 8 }}
{{- end }}
