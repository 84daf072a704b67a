apiVersion: v1
kind: Service
metadata:
  {{- include "caisson.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ quote .Values.service.type }}
  selector: {{- include "caisson.selector" . | nindent 4 }}
  ports:
    - name: api
      port: {{ int .Values.service.port }}
      targetPort: api
