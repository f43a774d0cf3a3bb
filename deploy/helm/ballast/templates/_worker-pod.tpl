{{/* A hash of the workers' pod template. It changes when they are replaced, but not when scaled. */}}
{{- define "ballast.revision" -}}
{{ include "ballast.workerPod" (list . "") | fromYaml | toJson | sha256sum | trunc 12 }}
{{- end }}

{{/* The workers' pod template. Takes a list of the root context and the revision. */}}
{{- define "ballast.workerPod" -}}
{{- $root := first . -}}
{{- $workers := $root.Values.workers -}}
{{- $name := include "ballast.name" $root -}}
{{- $credentials := include "ballast.credentials" $root | fromYaml -}}
{{- $readAtStart := list (include "ballast.workerSettings" $root) $credentials.workerToken (get $credentials.tls "ca.crt") -}}
{{- $annotations := dict "ballast/checksum" (toJson $readAtStart | sha256sum) -}}
{{- with $workers.networks -}}
  {{- $_ := set $annotations "k8s.v1.cni.cncf.io/networks" (join "," .) -}}
{{- end -}}
{{- $resources := deepCopy $workers.resources -}}
{{- if int $workers.gpus -}}
  {{- $resources = mergeOverwrite $resources (dict "limits" (dict $workers.gpuResource $workers.gpus)) -}}
{{- end -}}
metadata:
  labels: {{- merge (include "ballast.workerSelector" $root | fromYaml) ($workers.podLabels | default dict) | toYaml | nindent 4 }}
  annotations: {{- merge $annotations ($workers.podAnnotations | default dict) | toYaml | nindent 4 }}
spec:
  {{- include "ballast.podSpec" (list $root $workers) | nindent 2 }}
  terminationGracePeriodSeconds: {{ add $workers.drainTimeout 30 }}
  containers:
    - name: worker
      {{- include "ballast.container" $root | nindent 6 }}
      command: [ballast, worker]
      args:
        - --config=/etc/ballast/settings/worker.yaml
        - --advertise=$(POD_IP)
        - --revision={{ last . }}
      env:
        - name: POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        {{- with $workers.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      ports:
        - {name: metrics, containerPort: {{ include "ballast.metricsPort" $root }}}
      {{- include "ballast.probes" (list "metrics" "HTTP") | nindent 6 }}
      resources: {{- toYaml $resources | nindent 8 }}
      volumeMounts:
        - {name: settings, mountPath: /etc/ballast/settings, readOnly: true}
        - {name: credentials, mountPath: /etc/ballast/credentials, readOnly: true}
        - {name: shared-memory, mountPath: /dev/shm}
        - {name: scratch, mountPath: /tmp}
        {{- range $key, $volume := $workers.volumes }}
        - name: root-{{ $key }}
          mountPath: {{ $volume.mountPath }}
          readOnly: {{ $volume.readOnly | default false }}
        {{- end }}
  volumes:
    - name: settings
      configMap: {name: {{ $name }}-worker}
    - name: credentials
      projected:
        defaultMode: 288 # 0440
        sources:
          - secret:
              name: {{ include "ballast.workerTokenSecret" $root | quote }}
              items: [{key: token, path: worker-token}]
          - secret:
              name: {{ include "ballast.tlsSecret" $root | quote }}
              items: [{key: ca.crt, path: ca.crt}]
    - name: shared-memory
      emptyDir: {medium: Memory, sizeLimit: {{ $workers.sharedMemory }}}
    - name: scratch
      emptyDir: {}
    {{- range $key, $volume := $workers.volumes }}
    - name: root-{{ $key }}
      persistentVolumeClaim:
        claimName: {{ $volume.existingClaim | default (print $name "-" $key) | quote }}
        readOnly: {{ $volume.readOnly | default false }}
    {{- end }}
{{- end }}
