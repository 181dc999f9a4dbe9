# For a Prometheus server on the same host. Keep the job for what runs there.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: fedmore-coordinator
    static_configs:
      - targets: ["127.0.0.1:9480"]
  - job_name: fedmore-site
    static_configs:
      - targets: ["127.0.0.1:9481"]
