{{- define "ballast.coordinatorSettings" -}}
state-dir: /var/lib/ballast/state
listen: 0.0.0.0:7460
http: 0.0.0.0:7461
token-file: /etc/ballast/credentials/user-token
worker-token-file: /etc/ballast/credentials/worker-token
tls-cert: /etc/ballast/credentials/tls.crt
tls-key: /etc/ballast/credentials/tls.key
{{- with .Values.coordinator.settings }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "ballast.workerSettings" -}}
coordinator: {{ include "ballast.host" . }}:7460
http: 0.0.0.0:7462
worker-token-file: /etc/ballast/credentials/worker-token
tls-ca: /etc/ballast/credentials/ca.crt
{{- with .Values.workers }}
slots: {{ or (int .slots) (int .gpus) 1 }}
drain-timeout: {{ int .drainTimeout }}
root:
  {{- range .volumes }}
  - {{ .mountPath }}
  {{- end }}
{{- with .settings }}
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
