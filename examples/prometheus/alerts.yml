groups:
  - name: watchbill
    rules:
      - alert: WatchbillReplicaDown
        expr: up{job="watchbill"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Its nodes keep running."

      - alert: WatchbillOutOfTouchWithEtcd
        expr: watchbill_store_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is out of touch with etcd, and can start no node."

      - alert: WatchbillSchedulerFailing
        expr: >
          sum by (cluster) (rate(watchbill_scheduler_duration_seconds_count{outcome="error"}[5m]))
          / sum by (cluster) (rate(watchbill_scheduler_duration_seconds_count[5m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Most calls to the scheduler of {{ $labels.cluster }} fail. Run watchbill doctor."

      - alert: WatchbillNodesFailing
        # A reason's series begins with its first failures, which `increase` does not count.
        expr: >
          max by (queue, reason) (
            (watchbill_node_failures_total unless watchbill_node_failures_total offset 15m)
            or increase(watchbill_node_failures_total[15m])
          ) > 5
        labels: {severity: warning}
        annotations:
          summary: "Nodes in {{ $labels.queue }} keep failing, with the reason {{ $labels.reason }}."

      - alert: WatchbillNodesPending
        expr: max by (queue) (watchbill_nodes{state="pending"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Nodes have been waiting for room in {{ $labels.queue }} for an hour."

      - alert: WatchbillAppDegraded
        expr: max by (app, template) (watchbill_app_nodes_wanted - watchbill_app_nodes_ready) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} is {{ $value }} short of ready nodes in {{ $labels.template }}."
