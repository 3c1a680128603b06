apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "oncesink.metadata" . | nindent 2 }}
data:
  oncesink.yaml: |
    {{- include "oncesink.config" . | nindent 4 }}
