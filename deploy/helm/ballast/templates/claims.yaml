{{- if hasKey .Values.workers.volumes "coordinator" }}
{{- fail "workers.volumes.coordinator would share the job store's claim. Give it another name." }}
{{- end }}
{{- range $key, $volume := merge (dict "coordinator" .Values.coordinator.volume) .Values.workers.volumes }}
{{- if not $volume.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "ballast.metadata" (list $ $key) | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # Jobs, data and checkpoints outlast `helm uninstall`.
spec:
  accessModes: {{ $volume.accessModes | default (list "ReadWriteMany") | toJson }}
  {{- with $volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $volume.size }}}
{{- end }}
{{- end }}
