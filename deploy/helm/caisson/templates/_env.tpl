{{- define "caisson.env" -}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
- name: CAISSON_ADVERTISE
  value: "{{ .Values.ipv6 | ternary "[$(POD_IP)]" "$(POD_IP)" }}:7576"
- name: CAISSON_HOST_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
- name: CAISSON_ACCEL
  value: {{ .Values.accel }}
- name: CAISSON_TOKEN
  valueFrom: {secretKeyRef: {name: {{ quote .Values.secret }}, key: token}}
{{- with .Values.database.passwordSecret }}
- name: PGPASSWORD
  valueFrom: {secretKeyRef: {name: {{ quote . }}, key: password}}
{{- end }}
{{- if .Values.database.caSecret }}
- name: PGSSLROOTCERT
  value: /etc/caisson/database/ca.crt
{{- end }}
{{- with .Values.bucket.endpoint }}
- name: AWS_ENDPOINT_URL
  value: {{ quote . }}
- name: AWS_ALLOW_HTTP
  value: {{ hasPrefix "http://" . | quote }}
{{- end }}
{{- with .Values.bucket.region }}
- name: AWS_REGION
  value: {{ quote . }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}
