# For a coordinator on this machine: prometheus --config.file=deploy/prometheus/prometheus.yml
global:
  # Well under the workers' metrics-retention, so that a job's last values are scraped.
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: ballast-coordinator
    static_configs:
      - targets: ["127.0.0.1:7461"]
  - job_name: ballast-workers
    http_sd_configs:
      - url: http://127.0.0.1:7461/targets
        refresh_interval: 15s
