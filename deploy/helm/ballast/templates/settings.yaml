{{- range $daemon := list "coordinator" "worker" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "ballast.metadata" (list $ $daemon) | nindent 2 }}
data:
  {{ $daemon }}.yaml: |
    {{- include (print "ballast." $daemon "Settings") $ | nindent 4 }}
{{- end }}
