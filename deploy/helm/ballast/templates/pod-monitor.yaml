{{- $monitor := .Values.monitoring.podMonitor -}}
{{- if $monitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "ballast.metadata" (list . "metrics" $monitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "ballast.releaseSelector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: https
      scheme: https
      interval: {{ $monitor.interval }}
      tlsConfig:
        serverName: {{ include "ballast.host" . }}
        ca:
          {{- with .Values.credentials.tlsSecret }}
          secret: {name: {{ quote . }}, key: ca.crt}
          {{- else }}
          configMap: {name: {{ include "ballast.name" . }}-authority, key: ca.crt}
          {{- end }}
    - port: metrics
      interval: {{ $monitor.interval }}
{{- end }}
