# ballast worker --config examples/worker.yaml
coordinator: 127.0.0.1:7460
slots: 2
http: 127.0.0.1:0
log-format: json
