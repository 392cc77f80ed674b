# Alert rules for Prometheus. They expect deltasync's services under a job named "deltasync".
groups:
  - name: deltasync
    rules:
      - alert: DeltasyncDown
        expr: up{job="deltasync"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. While a producer is down, webhooks are lost."
      - alert: DeltasyncWorkFailing
        expr: deltasync_work_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.work }} keeps failing on {{ $labels.instance }}. Run deltasync doctor."
      - alert: DeltasyncWebhookRefused
        expr: time() - deltasync_last_refused_webhook_timestamp_seconds < 900
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refused a webhook. Run deltasync doctor, then deltasync reconcile."
      - alert: DeltasyncReplicaBehind
        expr: deltasync_lag_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The replica of {{ $labels.instance }} is {{ $value | humanizeDuration }} behind."
      - alert: DeltasyncConsumerBehind
        expr: deltasync_consumer_lag_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer }} has not read a change that is {{ $value | humanizeDuration }} old."
      - alert: DeltasyncHistoryBehind
        expr: deltasync_history_lag_seconds > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The history graph of {{ $labels.instance }} is {{ $value | humanizeDuration }} behind."
      - alert: DeltasyncSetAside
        expr: deltasync_set_aside > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has set {{ $value }} items aside. Run deltasync set-aside list."
      - alert: DeltasyncFilesPending
        expr: deltasync_pending_files > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lacks {{ $value }} files. Run deltasync pending-files."
      - alert: DeltasyncVerifyFailed
        expr: deltasync_verify_ok == 0
        labels: {severity: critical}
        annotations:
          summary: "The last verify of {{ $labels.instance }} found differences, or could not tell. Run deltasync verify."
      - alert: DeltasyncVerifyOverdue
        expr: time() - deltasync_verify_timestamp_seconds > 3 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The replica of {{ $labels.instance }} was last verified {{ $value | humanizeDuration }} ago."
