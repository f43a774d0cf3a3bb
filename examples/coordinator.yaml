# ballast coordinator --config examples/coordinator.yaml
state-dir: ../ballast-state # A relative path counts from this file.
listen: 127.0.0.1:7460
http: 127.0.0.1:7461
worker-timeout: 10
log-format: text
