apiVersion: v1
kind: Service
metadata:
  {{- include "oncesink.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # An outage makes every member unready, just when its metrics matter most.
  publishNotReadyAddresses: true
  selector:
    {{- include "oncesink.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ int .Values.port }}
      targetPort: http
