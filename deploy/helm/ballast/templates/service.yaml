apiVersion: v1
kind: Service
metadata:
  {{- include "ballast.metadata" (list . "coordinator") | nindent 2 }}
  {{- with .Values.coordinator.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.coordinator.service.type }}
  selector: {{- include "ballast.coordinatorSelector" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ include "ballast.grpcPort" . }}, targetPort: grpc}
    - {name: https, port: {{ include "ballast.httpsPort" . }}, targetPort: https}
