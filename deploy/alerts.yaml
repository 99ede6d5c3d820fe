# Prometheus rules, for one fleet. They watch what the controller cannot report by itself.
groups:
  - name: keelwright
    rules:
      - alert: KeelwrightDown
        expr: absent(keelwright_poll_age_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Keelwright controller answers.
          description: Clusters keep running, but nothing is built, repaired or backed up. Read its log.

      - alert: KeelwrightShardMissing
        expr: count(keelwright_shards) < max(keelwright_shards)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Fewer shards answer than there are to be.
          description: Nobody looks after the missing shard's clusters. Start it, or correct KEELWRIGHT_SHARD.

      - alert: KeelwrightNotPolling
        expr: keelwright_poll_age_seconds > 600
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has had no good poll for over ten minutes."
          description: Git is out of reach, or the state branch is damaged. Run `keelwright doctor`.

      - alert: KeelwrightClusterUnavailable
        # Not while it is first being built: only a founded cluster has certificates.
        expr: >-
          max by (cluster) (keelwright_condition{type="Available", status="False"})
          and on (cluster) keelwright_certificate_age_seconds
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The API of {{ $labels.cluster }} does not answer.
          description: Run `keelwright diagnose {{ $labels.cluster }}`.

      - alert: KeelwrightClusterStalled
        expr: max by (cluster) (keelwright_condition{type="Stalled", status="True"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} needs a person."
          description: "`keelwright status {{ $labels.cluster }}` says why."

      - alert: KeelwrightStepLate
        expr: max by (cluster) (keelwright_late_steps) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A step of {{ $labels.cluster }} is past its deadline.
          description: Run `keelwright diagnose {{ $labels.cluster }}`.

      - alert: KeelwrightManifestErrors
        expr: max(keelwright_manifest_errors) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The newest commit has errors.
          description: The clusters concerned keep their last good revision. Run `keelwright validate`.

      - alert: KeelwrightCertificatesOld
        expr: max by (cluster) (keelwright_certificate_age_seconds) > 335 * 86400
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: Certificates of {{ $labels.cluster }} expire within 30 days.
          description: They should have been renewed. See whether the cluster is suspended or stalled.

      - alert: KeelwrightBackupOld
        expr: min by (cluster) (keelwright_backup_age_seconds) > 3 * 3600 # three times the default backupEvery
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has had no backup for over three hours."
          description: Run `keelwright doctor`, which tries the backups' store.
