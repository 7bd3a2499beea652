{{- define "featurecache.selector" -}}
app.kubernetes.io/name: featurecache
app.kubernetes.io/instance: {{ toJson .Release.Name }}
{{- end }}

{{- define "featurecache.metadata" -}}
name: {{ toJson .Release.Name }}
namespace: {{ toJson .Release.Namespace }}
labels:
  {{- include "featurecache.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ toJson .Release.Service }}
{{- end }}

{{/*
The daemon's config file. Arguments would not do: Kubernetes expands $(NAME) in them.
The arena is a subdirectory, which the daemon makes and closes to other users of the node.
*/}}
{{- define "featurecache.config" -}}
{{- $sources := list }}
{{- range .Values.sources }}
{{- $sources = append $sources (compact (list .path .url) | join "=") }}
{{- end }}
{{- $config := dict
  "version" 1
  "source" $sources
  "arena_dir" "/var/lib/featurecache/arena/segments"
  "arena_readonly" "/var/lib/featurecache/arena-readonly/segments"
  "hidden_mounts" "refuse"
  "result_scope" "namespace"
}}
{{- if .Values.diskDir }}
{{- $_ := set $config "disk" "/var/lib/featurecache/disk" }}
{{- end }}
{{- merge $config (.Values.settings | default dict) | toJson }}
{{- end }}
