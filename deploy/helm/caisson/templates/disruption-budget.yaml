apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "caisson.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "caisson.selector" . | nindent 6 }}
