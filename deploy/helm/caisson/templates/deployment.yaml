{{- $preStopSeconds := 5 -}}
# Not a StatefulSet: that stops a host before it starts the next, so a drain may find no room. A
# host keeps nothing that its successor needs.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "caisson.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {{- toYaml .Values.rollingUpdate | nindent 6 }}
  selector:
    matchLabels: {{- include "caisson.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "caisson.selector" . | nindent 8 }}
        {{- range $name, $value := .Values.podLabels }}
        {{ quote $name }}: {{ quote $value }}
        {{- end }}
      annotations:
        # The file is read once, so a change must replace the hosts.
        checksum/config: {{ include "caisson.config" . | sha256sum | quote }}
        {{- range $name, $value := .Values.podAnnotations }}
        {{ quote $name }}: {{ quote $value }}
        {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ add $preStopSeconds .Values.drainSeconds }}
      # As PID 1, caisson would have to reap orphans, and would miss a SIGTERM early in its start.
      shareProcessNamespace: true
      # A Service named caisson would otherwise set variables that begin with CAISSON_.
      enableServiceLinks: false
      automountServiceAccountToken: {{ .Values.serviceAccount.mountToken }}
      {{- with .Values.serviceAccount.name }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $name, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- dict $name $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "caisson.selector" . | nindent 14 }}
      containers:
        - name: caisson
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ quote .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/caisson/config/caisson.toml
            - --listen={{ .Values.ipv6 | ternary "[::]" "0.0.0.0" }}:7575
            {{- if .Values.tlsSecret }}
            - --tls-cert=/etc/caisson/tls/tls.crt
            - --tls-key=/etc/caisson/tls/tls.key
            {{- else }}
            - --allow-plain-http
            {{- end }}
          ports:
            - {name: api, containerPort: 7575}
            - {name: peers, containerPort: 7576}
          env: {{- include "caisson.env" . | nindent 12 }}
          {{- with .Values.bucket.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          securityContext: {{- include "caisson.securityContext" . | nindent 12 }}
          resources: {{- include "caisson.resources" . | nindent 12 }}
          volumeMounts: {{- include "caisson.mounts" . | nindent 12 }}
          {{- $health := dict "path" "/healthz" "port" "api" "scheme" (empty .Values.tlsSecret | ternary "HTTP" "HTTPS") }}
          startupProbe:
            httpGet: {{ toJson $health }}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {{ toJson $health }}
            periodSeconds: 5
            timeoutSeconds: 5
          # A restart ends the guests of a host that cannot drain, so this is slow to give up.
          livenessProbe:
            httpGet: {{ toJson $health }}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 8
          lifecycle:
            # A host with no sandbox exits at once, before every node has stopped sending it calls.
            preStop:
              sleep: {seconds: {{ $preStopSeconds }}}
      volumes: {{- include "caisson.volumes" . | nindent 8 }}
