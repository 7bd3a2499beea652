apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "featurecache.metadata" . | nindent 2 }}
data:
  featurecache.json: {{ include "featurecache.config" . | toJson }}
