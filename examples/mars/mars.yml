"@inherits": "@default"
cluster:
  backend: watchbill
  lookup_address: /mars
web:
  host: 127.0.0.1
scheduling:
  autoscale:
    enabled: true
    min_workers: 1
    max_workers: 2
