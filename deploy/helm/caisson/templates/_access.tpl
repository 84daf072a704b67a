{{- /* What the container may do, and what it asks of its node. */}}

{{- define "caisson.securityContext" -}}
runAsUser: 0
readOnlyRootFilesystem: true
{{- if .Values.kvm.resource }}
# To give each VMM namespaces and a user of its own, and to end it. With SYS_PTRACE, a command under
# `kubectl exec` can find the daemon.
capabilities:
  drop: [ALL]
  add: [SYS_ADMIN, SETUID, SETGID, SETPCAP, DAC_OVERRIDE, KILL, SYS_PTRACE]
# The runtimes' default profiles forbid the jail's pivot_root and mount.
seccompProfile: {type: Unconfined}
appArmorProfile: {type: Unconfined}
{{- else }}
privileged: true
{{- end }}
{{- end }}

{{- define "caisson.resources" -}}
{{- $needed := dict }}
{{- with .Values.kvm.resource }}
{{- $_ := set $needed "limits" (dict . 1) }}
{{- end }}
{{- if not .Values.cache.storageClassName }}
{{- $_ := set $needed "requests" (dict "ephemeral-storage" (printf "%dGi" (int .Values.cache.sizeGiB))) }}
{{- end }}
{{- mergeOverwrite $needed .Values.resources | toYaml }}
{{- end }}
