{{- $rule := .Values.monitoring.prometheusRule -}}
{{- if $rule.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "ballast.metadata" (list . "alerts" $rule.labels) | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yml" | required "files/alerts.yml is missing. Copy the chart with its links followed." | nindent 2 }}
{{- end }}
