{{- /*
The user's text comes first, so that its top-level keys land in no table. A JSON string is a TOML
string too, so toJson keeps a value from being read as anything but text.
*/}}
{{- define "caisson.config" -}}
{{ .Values.config }}

[fleet]
database = {{ toString .Values.database.url | toJson }}
bucket = {{ toString .Values.bucket.url | toJson }}
key_file = "/etc/caisson/key/fleet.key"
lease_seconds = {{ int .Values.leaseSeconds }}
cache_mib = {{ mul .Values.cache.sizeGiB 512 }}

[jail]
require = {{ .Values.jail.require | default list | toJson }}
{{ end }}
