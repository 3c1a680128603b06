{{- if .Values.keda.enabled }}
{{- $kafka := .Values.config.kafka }}
{{- /* Lag that is not moving is left out: more members do not end an outage. */}}
{{- $defaults := dict
  "bootstrapServers" (join "," $kafka.brokers)
  "consumerGroup" $kafka.group
  "lagThreshold" (int64 .Values.keda.lagThreshold)
  "offsetResetPolicy" "earliest"
  "excludePersistentLag" "true" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "oncesink.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "oncesink.name" . }}
  minReplicaCount: {{ int .Values.keda.minReplicas }}
  maxReplicaCount: {{ int .Values.keda.maxReplicas }}
  triggers:
    - type: kafka
      metadata:
        {{- range $name, $value := mergeOverwrite $defaults .Values.keda.metadata }}
        {{- if or (kindIs "invalid" $value) (eq (toString $value) "") (contains "${" (toString $value)) }}
        {{- fail (printf "keda.metadata.%s is required, as plain text: KEDA does not read variables or secrets" $name) }}
        {{- end }}
        {{ $name }}: {{ quote $value }}
        {{- end }}
      {{- with .Values.keda.authenticationRef }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- end }}
