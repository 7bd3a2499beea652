apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
clusterDNS: [10.0.2.2]
clusterDomain: cluster.local
resolvConf: ""
makeIPTablesUtilChains: false
# Nothing outside the cluster's network namespace can reach this VM.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# An emulated CPU is slow. The images cannot be pulled again, so they must never be removed.
runtimeRequestTimeout: 15m
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
