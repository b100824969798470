apiVersion: apps/v1
kind: Deployment
metadata:
  name: payments
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: payments}
  template:
    metadata:
      labels: {app.kubernetes.io/name: payments, app.kubernetes.io/component: executor}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than executor.py's `drain_timeout`. A handler that is killed leaves its step `unknown`.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: executor
          image: supervisor-stream
          command: [python, /app/executor.py]
          envFrom:
            - configMapRef: {name: supervisor-executor-payments}
          # The tools' own credentials belong here, and in no worker's pod.
          env:
            - {name: HEALTH_HOST, value: 0.0.0.0}
            - {name: HEALTH_PORT, value: "7402"}
          readinessProbe:
            httpGet: {path: /readyz, port: 7402}
            timeoutSeconds: 5
          # There is no liveness probe: an executor that fails exits, and one that is finishing must be left alone.
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: program, mountPath: /app, readOnly: true}
            - {name: credentials, mountPath: /etc/supervisor, readOnly: true}
      volumes:
        - {name: program, configMap: {name: payments-executor}}
        - {name: credentials, secret: {secretName: supervisor-executor-payments}}
