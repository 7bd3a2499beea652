# A Job with a cache of its own, for a cluster in which you cannot install the chart.
# It needs Kubernetes 1.29, and meets the "restricted" Pod Security Standard.
#
# Replace the image, which needs featurecache and your train.py, and the claim that has the data.
apiVersion: batch/v1
kind: Job
metadata:
  name: train-with-sidecar
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000 # for both containers: a daemon with no capabilities serves only its own uid
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
        sysctls: # lets the daemon make its own connections to a "secure" export
          - {name: net.ipv4.ip_unprivileged_port_start, value: "0"}
      initContainers:
        - name: featurecache
          # This makes it a sidecar. It starts before the trainer, and is stopped when that ends.
          restartPolicy: Always
          image: trainer:1
          command: [featurecached, --source, /data, --capacity, 85%]
          startupProbe:
            exec: {command: [test, -S, /run/featurecache/featurecache.sock]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 60
          resources:
            requests: {cpu: 1}
            limits: {memory: 100Gi} # the cache counts against this, and not the trainer's limit
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts # the data must have the same path in both containers
            - {name: socket, mountPath: /run/featurecache}
            - {name: data, mountPath: /data, readOnly: true}
      containers:
        - name: trainer
          image: trainer:1
          command: [python3, train.py, /data]
          env:
            # Wait for this daemon if it restarts, and never start another.
            - {name: FEATURECACHE_SOCKET, value: /run/featurecache/featurecache.sock}
          resources:
            limits: {nvidia.com/gpu: 1}
          securityContext: *unprivileged
          volumeMounts: *mounts
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: data, persistentVolumeClaim: {claimName: features, readOnly: true}}
