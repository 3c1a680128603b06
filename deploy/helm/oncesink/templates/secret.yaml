{{- if .Values.secrets.values }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "oncesink.metadata" . | nindent 2 }}
data:
  {{- range $name, $value := .Values.secrets.values }}
  {{- if not (kindIs "string" $value) }}
  {{- fail (printf "secrets.values.%s must be quoted, or set with --set-string" $name) }}
  {{- end }}
  {{ $name | quote }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
