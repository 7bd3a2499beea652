{{- if .Values.metrics.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "featurecache.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "featurecache.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
