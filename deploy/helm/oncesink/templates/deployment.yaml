{{- $repository := required "image.repository is required: build deploy/Dockerfile and push it to your registry" .Values.image.repository }}
{{- $tag := required "image.tag is required" .Values.image.tag -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "oncesink.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  # An old member stops only once a new one has reached Postgres and Kafka.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "oncesink.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "oncesink.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        # Settings are read once, so a change must replace the pods.
        checksum/config: {{ include "oncesink.config" . | sha256sum | quote }}
        checksum/secrets: {{ toYaml .Values.secrets.values | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # Services named oncesink-* would otherwise set ONCESINK_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $field }}
      {{- toYaml (dict $field .) | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: oncesink
          image: "{{ $repository }}:{{ $tag }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            # As a variable, it also serves the commands given to kubectl exec.
            - name: ONCESINK_CONFIG
              value: /etc/oncesink/config/oncesink.yaml
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- if or .Values.secrets.existing .Values.secrets.values }}
          envFrom:
            {{- range .Values.secrets.existing }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
            {{- if .Values.secrets.values }}
            - secretRef: {name: {{ include "oncesink.name" . }}}
            {{- end }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ int .Values.port }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            {{- toYaml .Values.livenessProbe | nindent 12 }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            {{- toYaml .Values.readinessProbe | nindent 12 }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/oncesink/config, readOnly: true}
            {{- range $i, $name := .Values.secrets.files }}
            - {name: secret-{{ $i }}, mountPath: /etc/oncesink/secrets/{{ $name }}, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "oncesink.name" . }}}
        {{- range $i, $name := .Values.secrets.files }}
        - name: secret-{{ $i }}
          secret: {secretName: {{ quote $name }}}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
