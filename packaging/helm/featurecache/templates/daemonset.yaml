apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "featurecache.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "featurecache.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0 # the old daemon must release the socket and the arena first
      maxUnavailable: {{ toJson .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "featurecache.selector" . | nindent 8 }}
      {{- $checksum := dict "checksum/config" (include "featurecache.config" . | sha256sum) }}
      annotations: {{ merge $checksum (.Values.podAnnotations | default dict) | toJson }}
    spec:
      hostPID: true # to read each client's mount table in /proc
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service's variables could be taken for settings
      {{- range $key := list "priorityClassName" "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: featurecached
          image: {{ toJson .Values.image }}
          imagePullPolicy: {{ toJson .Values.imagePullPolicy }}
          command: [featurecached]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: FEATURECACHE_METRICS
              value: "[$(POD_IP)]:{{ .Values.metrics.port }}"
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0 # Kubernetes gives capabilities to no other uid
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add:
                - SETUID # to open a file as the user who asked for it
                - SETGID
                - NET_BIND_SERVICE # the reserved port that a "secure" export requires
                - SYS_NICE # without it, seccomp forbids spreading the arena over NUMA nodes
          resources:
            requests: {memory: {{ toJson .Values.memory }}, cpu: {{ toJson .Values.cpu }}}
            limits: {memory: {{ toJson .Values.memory }}}
          # The loop that serves clients also serves the metrics, and never waits for a source.
          startupProbe:
            httpGet: &metrics {path: /metrics, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 300
          readinessProbe:
            httpGet: *metrics
            timeoutSeconds: 10
          livenessProbe:
            httpGet: *metrics
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts:
            - {name: config, mountPath: /etc/featurecache, readOnly: true}
            - {name: socket, mountPath: /run/featurecache}
            - {name: arena, mountPath: /var/lib/featurecache/arena}
            - {name: arena, mountPath: /var/lib/featurecache/arena-readonly, readOnly: true}
            {{- if .Values.diskDir }}
            - {name: disk, mountPath: /var/lib/featurecache/disk}
            {{- end }}
            {{- range $number, $source := .Values.sources }}
            {{- with .volume }}
            - name: source-{{ $number }}
              mountPath: {{ toJson $source.path }}
              readOnly: true
              {{- if .hostPath }}
              mountPropagation: HostToContainer # for mounts that the node makes later
              {{- end }}
            {{- end }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ toJson .Release.Name }}}
        - name: socket
          hostPath: {path: {{ toJson .Values.socketDir }}, type: DirectoryOrCreate}
        - name: arena
          hostPath: {path: {{ toJson .Values.arenaDir }}, type: DirectoryOrCreate}
        {{- with .Values.diskDir }}
        - name: disk
          hostPath: {path: {{ toJson . }}, type: DirectoryOrCreate}
        {{- end }}
        {{- range $number, $source := .Values.sources }}
        {{- with .volume }}
        - {{ merge (dict "name" (printf "source-%d" $number)) . | toJson }}
        {{- end }}
        {{- end }}
