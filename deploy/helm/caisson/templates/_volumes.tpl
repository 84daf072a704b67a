{{- define "caisson.mounts" -}}
- {name: data, mountPath: /var/lib/caisson}
- {name: tmp, mountPath: /tmp}
- {name: config, mountPath: /etc/caisson/config, readOnly: true}
- {name: key, mountPath: /etc/caisson/key, readOnly: true}
{{- if .Values.database.caSecret }}
- {name: database, mountPath: /etc/caisson/database, readOnly: true}
{{- end }}
{{- if .Values.tlsSecret }}
- {name: tls, mountPath: /etc/caisson/tls, readOnly: true}
{{- end }}
{{- with .Values.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "caisson.volumes" -}}
- name: data
  {{- if .Values.cache.storageClassName }}
  ephemeral:
    volumeClaimTemplate:
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: {{ quote .Values.cache.storageClassName }}
        resources: {requests: {storage: {{ int .Values.cache.sizeGiB }}Gi}}
  {{- else }}
  # A sizeLimit would let one guest's writes evict the pod, with every other guest.
  emptyDir: {}
  {{- end }}
- name: tmp
  emptyDir: {}
- name: config
  configMap: {name: {{ include "caisson.name" . | quote }}}
- name: key
  secret:
    secretName: {{ quote .Values.secret }}
    items: [{key: fleet.key, path: fleet.key}]
    defaultMode: 0400
{{- with .Values.database.caSecret }}
- name: database
  secret:
    secretName: {{ quote . }}
    items: [{key: ca.crt, path: ca.crt}]
{{- end }}
{{- with .Values.tlsSecret }}
- name: tls
  secret:
    secretName: {{ quote . }}
    defaultMode: 0400
{{- end }}
{{- with .Values.extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}
