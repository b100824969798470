# A StatefulSet, because each pod's name is its agent's name. A name that changed with every restart would get a
# fresh `per: [agent]` budget each time, and could not resume what it had proposed.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: support
spec:
  replicas: 2
  serviceName: support
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: support}
  template:
    metadata:
      labels: {app.kubernetes.io/name: support, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      # A Service named supervisor would otherwise set SUPERVISOR_PORT, which is one of the sidecar's options.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: sidecar
          # This makes it a native sidecar: ready before the agent starts, and stopped after it.
          restartPolicy: Always
          image: supervisor-stream
          # The API is on loopback only, which the kubelet cannot reach, so the probes have a port of their own.
          args: [sidecar, --port=7400, --web-host=0.0.0.0, --web-port=7401]
          envFrom:
            - configMapRef: {name: supervisor-worker}
          env:
            - {name: SUPERVISOR_AGENT, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: SUPERVISOR_TENANT, value: acme}
          startupProbe:
            httpGet: {path: /readyz, port: 7401}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: 7401}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: credentials, mountPath: /etc/supervisor, readOnly: true}
      containers:
        # It mounts no Secret. Leave `shareProcessNamespace` off, or it could read the sidecar's.
        - name: agent
          image: curlimages/curl:8.11.1
          command: [sh, /app/agent.sh]
          env:
            - {name: SIDECAR, value: "http://127.0.0.1:7400"}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext: *unprivileged
          volumeMounts:
            - {name: program, mountPath: /app, readOnly: true}
      volumes:
        - {name: program, configMap: {name: support-agent}}
        - {name: credentials, secret: {secretName: supervisor-worker}}
