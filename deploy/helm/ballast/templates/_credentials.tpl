{{/*
The Secrets' data, in base64, as YAML: the cluster's existing values, or else new ones. It is
cached in the root context, so that the Secrets and the pods' checksums see the same random values.
*/}}
{{- define "ballast.credentials" -}}
{{- if not (hasKey . "credentials") -}}
  {{- $named := .Values.credentials -}}
  {{- $all := dict -}}
  {{- range $role := list "userToken" "workerToken" -}}
    {{- $name := include (print "ballast." $role "Secret") $ -}}
    {{- $token := lookup "v1" "Secret" $.Release.Namespace $name | dig "data" "token" "" -}}
    {{- if not (or $token (get $named (print $role "Secret"))) -}}
      {{- $token = randAlphaNum 48 | b64enc -}}
    {{- end -}}
    {{- $_ := set $all $role $token -}}
  {{- end -}}
  {{- if or (eq (include "ballast.userTokenSecret" .) (include "ballast.workerTokenSecret" .)) (and $all.userToken (eq $all.userToken $all.workerToken)) -}}
    {{- fail "credentials.userTokenSecret and workerTokenSecret hold the same token, so a user could pose as a worker. Give each its own." -}}
  {{- end -}}

  {{- $secret := lookup "v1" "Secret" .Release.Namespace (include "ballast.tlsSecret" .) -}}
  {{- $_ := set $all "tls" (dig "data" dict $secret) -}}
  {{- if not $named.tlsSecret -}}
    {{- $authority := include "ballast.authority" . | fromYaml -}}
    {{- $hosts := include "ballast.certificateHosts" . -}}
    {{- $sameHosts := eq $hosts (dig "metadata" "annotations" "ballast/hosts" "" $secret) -}}
    {{- if not (and $sameHosts (eq (get $all.tls "ca.crt") (get $authority "tls.crt"))) -}}
      {{- $_ := set $all "tls" (include "ballast.issue" (list $authority $hosts) | fromYaml) -}}
    {{- end -}}
    {{- $_ := set $all "authority" $authority -}}
  {{- end -}}
  {{- $_ := set . "credentials" $all -}}
{{- end -}}
{{- toYaml .credentials -}}
{{- end }}

{{- define "ballast.authority" -}}
{{- with (lookup "v1" "Secret" .Release.Namespace (print (include "ballast.name" .) "-authority")).data -}}
{{ toYaml . }}
{{- else -}}
{{- $new := genCA "Ballast authority" 3650 -}}
tls.crt: {{ b64enc $new.Cert }}
tls.key: {{ b64enc $new.Key }}
{{- end -}}
{{- end }}

{{/* The names in the generated certificate. The loopback ones are for `kubectl port-forward`. */}}
{{- define "ballast.certificateHosts" -}}
{{- $host := include "ballast.host" . -}}
{{- $own := list $host (print $host ".cluster.local") (trimSuffix ".svc" $host) (print (include "ballast.name" .) "-coordinator") "localhost" "127.0.0.1" -}}
{{- concat $own (.Values.credentials.extraHosts | default list) | uniq | sortAlpha | join "," -}}
{{- end }}

{{/* Issues the coordinator's certificate. Takes a list of the CA's Secret data and the hosts. */}}
{{- define "ballast.issue" -}}
{{- $authority := first . -}}
{{- $addresses := list -}}
{{- $names := list -}}
{{- range last . | splitList "," -}}
  {{- if regexMatch "^[0-9.]+$" . -}}
    {{- $addresses = append $addresses . -}}
  {{- else -}}
    {{- $names = append $names . -}}
  {{- end -}}
{{- end -}}
{{- $signer := buildCustomCert (get $authority "tls.crt") (get $authority "tls.key") -}}
{{- $new := genSignedCert "Ballast coordinator" $addresses $names 3650 $signer -}}
tls.crt: {{ b64enc $new.Cert }}
tls.key: {{ b64enc $new.Key }}
ca.crt: {{ get $authority "tls.crt" }}
{{- end }}
