groups:
  - name: fedmore
    rules:
      - alert: FedmoreDown
        expr: up{job=~"fedmore-.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} does not answer. Read its log, and start it again."
      - alert: FedmoreDiskLow
        expr: fedmore_disk_free_bytes < 2e9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has under 2 GB free. A full disk pauses its work."
      - alert: FedmoreCertificateExpiring
        expr: fedmore_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.job }} has not renewed, and expires within 14 days."
      - alert: FedmoreSiteCutOff
        expr: fedmore_site_connected == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "This site cannot reach the coordinator. Run 'fedmore site check'."
      - alert: FedmoreSiteDeclining
        expr: increase(fedmore_site_instructions_total{outcome!~"done|stale"}[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "This site keeps declining work ({{ $labels.outcome }}). Read its log."
      - alert: FedmoreSiteAbsent
        expr: fedmore_coordinator_site_connected == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The site {{ $labels.site }} is not connected."
      - alert: FedmoreJobWaiting
        expr: fedmore_coordinator_jobs{state="waiting"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A job cannot go on. 'fedmore job list' says what it waits for."
      - alert: FedmoreSuperLinkRestarting
        expr: increase(fedmore_coordinator_superlink_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "The SuperLink keeps stopping. Read the coordinator's log."
