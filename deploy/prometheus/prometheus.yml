global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # RdzvServerDown finds its targets by "rdzv" in this name. List standbys too.
  # For a server with TLS, add `scheme: https` and a `tls_config` with its `ca_file`.
  - job_name: rdzv
    static_configs:
      - targets: ["rdzv:29601"]
