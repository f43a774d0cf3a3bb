{{- /* The coordinator has no budget: jobs run on without it, and one would block node drains. */ -}}
{{- if .Values.workers.disruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "ballast.metadata" (list . "worker") | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.workers.disruptionBudget.maxUnavailable }}
  # No worker is ready while the coordinator is away, and that must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "ballast.workerSelector" . | nindent 6 }}
{{- end }}
