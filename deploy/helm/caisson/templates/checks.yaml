{{- /* Makes nothing. Refuses, all at once, the values with which no host could work. */}}
{{- $faults := list }}
{{- with .Values }}

{{- if not .image.repository }}
{{- $faults = append $faults "image.repository is required: where you pushed the archive from `make image`" }}
{{- end }}

{{- if not .secret }}
{{- $faults = append $faults "secret is required: the name of a Secret with `token` and `fleet.key`" }}
{{- end }}

{{- if not .database.url }}
{{- $faults = append $faults "database.url is required, such as postgres://caisson@db.internal/caisson" }}
{{- else if regexMatch `^[a-z]+://[^/@]*:[^/]*@|(^|[?&\s])password\s*=` (toString .database.url) }}
{{- $faults = append $faults "database.url holds a password, which a ConfigMap would show; use database.passwordSecret" }}
{{- end }}

{{- if not (hasPrefix "s3://" (toString .bucket.url)) }}
{{- $faults = append $faults "bucket.url is required, as s3://BUCKET/PREFIX" }}
{{- end }}

{{- if not (or .bucket.credentialsSecret .serviceAccount.name) }}
{{- $faults = append $faults "bucket.credentialsSecret is required, or serviceAccount.name for an account with a role" }}
{{- end }}

{{- if not (has .accel (list "kvm" "emulated" "auto")) }}
{{- $faults = append $faults "accel must be kvm, emulated or auto" }}
{{- end }}

{{- if not ((.resources).limits).memory }}
{{- $faults = append $faults "resources.limits.memory is required: without it a host takes the whole node's memory for its own" }}
{{- end }}

{{- range $name, $value := dict "cache.sizeGiB" .cache.sizeGiB "leaseSeconds" .leaseSeconds "drainSeconds" .drainSeconds }}
{{- if not (regexMatch "^[1-9][0-9]*$" (toString $value)) }}
{{- $faults = append $faults (printf "%s must be a whole number above 0, with no unit" $name) }}
{{- end }}
{{- end }}

{{- if not (kindIs "string" .config) }}
{{- $faults = append $faults "config must be TOML text; give it with `config: |` or --set-file" }}
{{- else if regexMatch `(?m)^\s*(\[\s*)?(fleet|jail)\s*[].=]` .config }}
{{- $faults = append $faults "config may not set [fleet] or [jail], which the chart writes from its values" }}
{{- end }}

{{- end }}
{{- if $faults }}
{{- fail (printf "\n%s" (join "\n" $faults)) }}
{{- end }}
