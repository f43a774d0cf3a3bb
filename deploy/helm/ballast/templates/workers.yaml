apiVersion: apps/v1
kind: Deployment
metadata: {{- include "ballast.metadata" (list . "worker") | nindent 2 }}
spec:
  replicas: {{ int .Values.workers.replicas }}
  # All old pods drain at once, so a job saves once, and none waits for a new pod that needs its
  # GPUs. Recreate would also hold back every new pod until the last old one had gone, which on a
  # dead node is never.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
  progressDeadlineSeconds: {{ add .Values.workers.drainTimeout 630 }}
  selector:
    matchLabels: {{- include "ballast.workerSelector" . | nindent 6 }}
  template: {{- include "ballast.workerPod" (list . (include "ballast.revision" .)) | nindent 4 }}
