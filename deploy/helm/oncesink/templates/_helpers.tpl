{{/* The name always holds "oncesink": it becomes the job label, by which the alerts find the members. */}}
{{- define "oncesink.name" -}}
{{- $name := .Release.Name -}}
{{- ternary $name (printf "%s-oncesink" $name) (contains "oncesink" $name) -}}
{{- end -}}

{{- define "oncesink.selector" -}}
app.kubernetes.io/name: oncesink
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "oncesink.metadata" -}}
name: {{ include "oncesink.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "oncesink.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
  helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}

{{- define "oncesink.config" -}}
{{- $listen := dict "http" (dict "listen" (printf ":%d" (int .Values.port))) -}}
{{- toYaml (mergeOverwrite (deepCopy .Values.config) $listen) -}}
{{- end -}}
