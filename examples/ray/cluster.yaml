cluster_name: ray
idle_timeout_minutes: 2
available_node_types:
  small:
    max_workers: 2
    node_config: {cpu: 1, memory: 1GiB}
  large:
    max_workers: 1
    resources: {solver: 1}
    node_config: {cpu: 2, memory: 2GiB, walltime: 1h}
