{{- $credentials := include "ballast.credentials" . | fromYaml }}
{{- range $role := list "userToken" "workerToken" }}
{{- if not (get $.Values.credentials (print $role "Secret")) }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "ballast.metadata" (list $ (kebabcase $role)) | nindent 2 }}
data:
  token: {{ get $credentials $role | quote }}
{{- end }}
{{- end }}
{{- if not .Values.credentials.tlsSecret }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "ballast.metadata" (list . "tls") | nindent 2 }}
  annotations:
    ballast/hosts: {{ include "ballast.certificateHosts" . | quote }}
data: {{- toYaml $credentials.tls | nindent 2 }}
---
# No pod mounts this. It lets an upgrade issue a certificate that workers and clients already trust.
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata: {{- include "ballast.metadata" (list . "authority") | nindent 2 }}
data: {{- toYaml $credentials.authority | nindent 2 }}
---
# For clients and Prometheus, which should not be able to read a Secret that holds a key.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "ballast.metadata" (list . "authority") | nindent 2 }}
data:
  ca.crt: {{ get $credentials.tls "ca.crt" | b64dec | quote }}
{{- end }}
