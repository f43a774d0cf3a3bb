{{- $dashboards := .Values.monitoring.dashboards -}}
{{- if $dashboards.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "ballast.metadata" (list . "dashboards" $dashboards.labels) | nindent 2 }}
data:
  {{- /* Grafana's sidecar may put every ConfigMap's files in one folder, hence the prefix. */}}
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  ballast-{{ base $path }}: {{ $.Files.Get $path | toJson }}
  {{- else }}
  {{- fail "files/dashboards is empty. Copy the chart with its links followed." }}
  {{- end }}
{{- end }}
