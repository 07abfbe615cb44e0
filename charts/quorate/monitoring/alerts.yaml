groups:
  - name: quorate
    rules:
      - alert: QuorateOperatorDown
        expr: absent(quorate_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No Quorate operator holds its lease, so nothing is repaired or backed up."
          runbook: docs/monitoring.md#quorateoperatordown
      - alert: QuorateWatchStale
        expr: min by (watch) (quorate_watch_fresh) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The operator cannot watch {{ $labels.watch }}."
          runbook: docs/monitoring.md#quoratewatchstale
      - alert: QuorateQuorumLost
        expr: max by (kind, namespace, name) (quorate_cluster_condition{type="Available", status="False"}) == 1 unless on (kind, namespace, name) quorate_cluster_condition{type="Ready", status="True"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} takes no writes."
          runbook: docs/monitoring.md#quoratequorumlost
      - alert: QuorateClusterUnreachable
        expr: max by (kind, namespace, name) (quorate_cluster_condition{type="Available", status="Unknown"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No member of {{ $labels.namespace }}/{{ $labels.name }} answers the operator."
          runbook: docs/monitoring.md#quorateclusterunreachable
      - alert: QuorateClusterDegraded
        expr: max by (kind, namespace, name) (quorate_cluster_condition{type="Degraded", status="True"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has less redundancy than asked for, or an alarm."
          runbook: docs/monitoring.md#quorateclusterdegraded
      - alert: QuorateClusterStalled
        expr: max by (kind, namespace, name) (quorate_cluster_condition{type="Stalled", status="True"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} needs a person."
          runbook: docs/monitoring.md#quorateclusterstalled
      - alert: QuorateNotBackedUp
        expr: max by (kind, namespace, name) (quorate_cluster_condition{type="BackedUp", status="False"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The latest backup of {{ $labels.namespace }}/{{ $labels.name }} failed or is overdue."
          runbook: docs/monitoring.md#quoratenotbackedup
      - alert: QuorateNotPublished
        expr: max by (kind, namespace, name) (quorate_cluster_condition{type="Published", status="False"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A publishing target of {{ $labels.namespace }}/{{ $labels.name }} is not up to date."
          runbook: docs/monitoring.md#quoratenotpublished
      - alert: QuorateQuotaNearlyFull
        expr: max by (kind, namespace, name) (quorate_member_db_in_use_bytes / quorate_member_db_quota_bytes) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The data of {{ $labels.namespace }}/{{ $labels.name }} takes over 80% of its quota."
          runbook: docs/monitoring.md#quoratequotanearlyfull
      - alert: QuorateCertificateExpiring
        expr: min by (kind, namespace, name, certificate) (quorate_certificate_expiry_timestamp_seconds) - time() < 7 * 86400 unless on (kind, namespace, name, certificate) changes(quorate_certificate_expiry_timestamp_seconds[7d]) > 0
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.certificate }} of {{ $labels.namespace }}/{{ $labels.name }} expires within a week and has not been renewed."
          runbook: docs/monitoring.md#quoratecertificateexpiring
