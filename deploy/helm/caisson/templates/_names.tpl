{{- define "caisson.name" -}}
{{- $name := contains "caisson" .Release.Name | ternary .Release.Name (printf "%s-caisson" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "caisson.selector" -}}
app.kubernetes.io/name: caisson
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "caisson.metadata" -}}
name: {{ include "caisson.name" . | quote }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "caisson.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
