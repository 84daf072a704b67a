apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "caisson.metadata" . | nindent 2 }}
data:
  {{- dict "caisson.toml" (include "caisson.config" . | trim) | toYaml | nindent 2 }}
