# Required: an image that was built with packaging/Containerfile.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Required: the daemon's memory request and limit on each node, such as 400Gi.
memory: ""
# Its CPU request. There is no limit, because a throttled daemon would stall every pod's misses.
cpu: 1

# Required: what to serve. Each source has a path in the daemon's pod, and a volume or a URL.
#
#   - path: /features
#     volume: {nfs: {server: filer, path: /vol/features}}
#   - path: /public                    # open to every pod that mounts the socket
#     url: nfs://filer/vol/public
sources: []

# Keys of the daemon's config file. A percentage of RAM is a percentage of `memory`.
settings:
  capacity: 85%

# Directories on each node.
socketDir: /run/featurecache
arenaDir: /dev/shm/featurecache # on a tmpfs that is at least as large as the capacity
diskDir: "" # for the disk tier, which is off without it

metrics:
  port: 9477
  podMonitor: false # needs the Prometheus operator

# For a file server that admits only the nodes' own addresses.
hostNetwork: false

# During an upgrade no pod requests the arena's memory. This class lets the new pod take it back.
priorityClassName: system-node-critical
maxUnavailable: 1
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
podAnnotations: {}
