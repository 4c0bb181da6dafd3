rule_files: [../../../examples/prometheus/alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="watchbill", instance="a"}', values: 1x70}
      - {series: 'up{job="watchbill", instance="b"}', values: 0x70}
      - {series: 'watchbill_store_healthy{instance="a"}', values: 1x70}
      - {series: 'watchbill_store_healthy{instance="c"}', values: 0x70}
      - {series: 'watchbill_scheduler_duration_seconds_count{cluster="bad", outcome="error"}', values: 0+2x70}
      - {series: 'watchbill_scheduler_duration_seconds_count{cluster="bad", outcome="ok"}', values: 9x70}
      - {series: 'watchbill_scheduler_duration_seconds_count{cluster="good", outcome="error"}', values: 0+1x70}
      - {series: 'watchbill_scheduler_duration_seconds_count{cluster="good", outcome="ok"}', values: 0+60x70}
      - {series: 'watchbill_node_failures_total{queue="hpc/main", reason="exited"}', values: 0+1x70}
      - {series: 'watchbill_node_failures_total{queue="hpc/main", reason="lost"}', values: 20x70}
      - {series: 'watchbill_node_failures_total{queue="hpc/gpu", reason="lost"}', values: _x60 100x10}
      - {series: 'watchbill_nodes{queue="hpc/main", state="pending"}', values: 3x70}
      - {series: 'watchbill_nodes{queue="hpc/gpu", state="pending"}', values: 0x40 3x30}
      - {series: 'watchbill_app_nodes_wanted{app="shop", template="default"}', values: 3x70}
      - {series: 'watchbill_app_nodes_ready{app="shop", template="default"}', values: 3x40 1x30}
      - {series: 'watchbill_app_nodes_wanted{app="blog", template="default"}', values: 3x70}
      - {series: 'watchbill_app_nodes_ready{app="blog", template="default"}', values: 3x61 2x9}
    alert_rule_test:
      - alertname: WatchbillAppDegraded
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, app: shop, template: default}
            exp_annotations: {summary: "shop is 2 short of ready nodes in default."}
      - alertname: WatchbillReplicaDown
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: critical, job: watchbill, instance: b}
            exp_annotations: {summary: "b cannot be scraped. Its nodes keep running."}
      - alertname: WatchbillOutOfTouchWithEtcd
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: critical, instance: c}
            exp_annotations: {summary: "c is out of touch with etcd, and can start no node."}
      - alertname: WatchbillSchedulerFailing
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: bad}
            exp_annotations: {summary: "Most calls to the scheduler of bad fail. Run watchbill doctor."}
      - alertname: WatchbillNodesFailing
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, queue: hpc/main, reason: exited}
            exp_annotations: {summary: "Nodes in hpc/main keep failing, with the reason exited."}
          - exp_labels: {severity: warning, queue: hpc/gpu, reason: lost}
            exp_annotations: {summary: "Nodes in hpc/gpu keep failing, with the reason lost."}
      - alertname: WatchbillNodesPending
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, queue: hpc/main}
            exp_annotations: {summary: "Nodes have been waiting for room in hpc/main for an hour."}
