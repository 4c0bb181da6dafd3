# For a service with TLS, write https, and beside each `authorization` add
# `tls_config: {ca_file: ca.pem}`.
global:
  scrape_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: watchbill
    scheme: http
    authorization: {credentials_file: watchbill.token}
    static_configs:
      - targets: ["127.0.0.1:7480"]

  - job_name: workers
    http_sd_configs:
      # The token stays in here, or it would be sent to every worker.
      - url: http://127.0.0.1:7480/discovery/prometheus?role=worker
        # Prometheus 2.42 has no default for the type here.
        authorization: {type: Bearer, credentials_file: watchbill.token}
        refresh_interval: 15s
    relabel_configs:
      - action: labelmap
        regex: __meta_watchbill_(app|role|node_id)
