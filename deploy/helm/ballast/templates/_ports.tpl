{{/* The coordinator's gRPC API, for clients and workers. */}}
{{- define "ballast.grpcPort" }}7460{{ end }}

{{/* The coordinator's page, metrics and probes. */}}
{{- define "ballast.httpsPort" }}7461{{ end }}

{{/* A worker's metrics and probes. */}}
{{- define "ballast.metricsPort" }}7462{{ end }}
