# The bridge as a native sidecar, for Kubernetes 1.29 or newer. docs/operations.md makes the Secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ptc-bridge
data:
  bridge.toml: |
    drain_seconds = 25
    operator_token = "${file:/etc/ptc-bridge-secrets/operator-token}"

    [upstream]
    api_key = "${file:/etc/ptc-bridge-secrets/api-key}"

    [agents.example]
    token = "${file:/etc/ptc-bridge-secrets/agent-token}"

    [operators.prometheus]
    token = "${file:/etc/ptc-bridge-secrets/scrape-token}"
    roles = ["metrics"]

    # Made-up HR data that comes with the bridge. Put your own servers here.
    [servers.hr]
    command = "python"
    args = ["-m", "bridge.testing.hr"]

    [[rules]]
    effect = "ask"
    tools = ["hr__refund"]

    [limits]
    sandboxes = 4
    script_memory_bytes = 268_435_456
    store_bytes = 500_000_000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  selector:
    matchLabels:
      app: agent
  template:
    metadata:
      labels:
        app: agent
    spec:
      # A Service named "bridge" would inject BRIDGE_PORT=tcp://..., which the bridge takes for a setting.
      enableServiceLinks: false
      # With either of these, the agent might reach the bridge's secrets.
      automountServiceAccountToken: false
      shareProcessNamespace: false
      # The sidecar stops after the agent, so this covers the agent's shutdown and then drain_seconds.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault

      initContainers:
        - name: bridge
          image: ptc-bridge:0.2.0.dev0
          restartPolicy: Always # This makes it a sidecar.
          env:
            # Without this key in the Secret, the store is SQLite and lasts as long as the pod.
            - name: BRIDGE_STORE
              valueFrom:
                secretKeyRef: { name: ptc-bridge, key: store, optional: true }
          # The kubelet's httpGet goes to the pod's address, and the bridge listens on loopback only.
          # The agent starts once the first of these has passed.
          startupProbe:
            exec:
              command: [ptc-bridge, probe, --ready]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            exec:
              command: [ptc-bridge, probe, --ready]
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            exec:
              command: [ptc-bridge, probe]
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            runAsUser: 10001
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: config, mountPath: /etc/ptc-bridge, readOnly: true }
            - { name: secrets, mountPath: /etc/ptc-bridge-secrets, readOnly: true }
            - { name: state, mountPath: /data }

      containers:
        # Put your own agent here. It gets a token of its own, and none of the bridge's volumes.
        - name: agent
          image: ptc-bridge:0.2.0.dev0 # It happens to have the SDK.
          command: [tini, --, sleep, infinity]
          env:
            - name: ANTHROPIC_BASE_URL
              value: http://127.0.0.1:8642
            - name: ANTHROPIC_API_KEY
              valueFrom:
                secretKeyRef: { name: ptc-bridge, key: agent-token }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            runAsUser: 10002
            runAsGroup: 10002
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]

      volumes:
        - name: config
          configMap:
            name: ptc-bridge
        - name: secrets
          secret:
            secretName: ptc-bridge
            defaultMode: 288 # 0440
        - name: state
          emptyDir:
            sizeLimit: 2Gi
