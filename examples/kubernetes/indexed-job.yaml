# Trains on two nodes that run the chart. Each warms its half of the data, and reads only that half.
#
# Replace the image, which needs featurecache and your train.py, and the claim that has the data.
apiVersion: v1
kind: Service
metadata:
  name: train # gives the first pod the name train-0.train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0 # the other ranks cannot go on without one that failed
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      securityContext: {runAsUser: 1000, runAsGroup: 1000} # as the file server knows you
      initContainers:
        - name: warm # fails if the shard does not fit in the cache
          image: trainer:1
          command:
            - sh
            - -c
            - |
              until featurectl status; do sleep 5; done # on a new node, the daemon may start later
              featurectl warm --shard "$JOB_COMPLETION_INDEX/$NODES" /data
          env: &environment
            - {name: NODES, value: "2"} # the same as completions and parallelism
            # Wait for the node's daemon if it restarts, and never start another.
            - {name: FEATURECACHE_SOCKET, value: /run/featurecache/featurecache.sock}
          volumeMounts: &mounts
            - {name: featurecache, mountPath: /run/featurecache, readOnly: true}
            - {name: data, mountPath: /data, readOnly: true}
            - {name: shm, mountPath: /dev/shm} # for NCCL; the cache does not use it
      containers:
        - name: trainer
          image: trainer:1
          command:
            - torchrun
            - --nnodes=$(NODES)
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --nproc-per-node=8
            - --master-addr=train-0.train
            - train.py
            - /data
            - --shard=node
          env: *environment
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts: *mounts
      volumes:
        - {name: featurecache, hostPath: {path: /run/featurecache, type: Directory}}
        - {name: data, persistentVolumeClaim: {claimName: features, readOnly: true}}
        - {name: shm, emptyDir: {medium: Memory}}
