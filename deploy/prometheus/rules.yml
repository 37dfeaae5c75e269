# Rules sum a monitor's counters over the shards of one job, and divide afterwards.
#
# "Beyond chance": with e errors expected among m judgements against a window of n scores, the count has a variance of
# at most about e (1 + m/n). The margin is 5 standard deviations plus 9, which is Bernstein's bound for a chance of
# about 4 in a million; the 9 keeps a handful of errors from alerting where next to none were expected.
groups:
  - name: cpmonitor.recording
    rules:
      - record: monitor:cpmonitor_events:rate5m
        expr: sum by (job, monitor) (rate(cpmonitor_events_total[5m]))
      - record: monitor_status:cpmonitor_events:rate5m
        expr: sum by (job, monitor, status) (rate(cpmonitor_events_total[5m]))
      - record: monitor:cpmonitor_alpha:max
        expr: max by (job, monitor) (cpmonitor_alpha)
      - record: monitor:cpmonitor_window_size:max
        expr: max by (job, monitor) (cpmonitor_window_size)
      - record: monitor:cpmonitor_dead_time:ratio_rate5m
        expr: |
          sum by (job, monitor) (rate(cpmonitor_trigger_dead_seconds_total[5m]))
          / (sum by (job, monitor) (rate(cpmonitor_trigger_elapsed_seconds_total[5m])) > 0)

      - record: monitor:cpmonitor_flags:increase10m
        expr: sum by (job, monitor) (increase(cpmonitor_flags_total[10m]))
      - record: monitor:cpmonitor_expected_flags:increase10m
        expr: sum by (job, monitor) (increase(cpmonitor_expected_flags_total[10m])) > 0
      - record: monitor:cpmonitor_flags_over_expected:ratio10m
        expr: monitor:cpmonitor_flags:increase10m / monitor:cpmonitor_expected_flags:increase10m
      - record: monitor:cpmonitor_flags_over_expected:margin10m
        expr: |
          (9 + 5 * sqrt(
            monitor:cpmonitor_expected_flags:increase10m * (1 +
              monitor:cpmonitor_expected_flags:increase10m / monitor:cpmonitor_alpha:max / monitor:cpmonitor_window_size:max)
          )) / monitor:cpmonitor_expected_flags:increase10m

      # A series with no class is the whole monitor. Only a class with a window of its own is promised coverage, so
      # the others find no window size and get no margin. An anomaly monitor's labels measure efficiency instead.
      - record: monitor_class:cpmonitor_labels:increase6h
        expr: |
          (
            sum by (job, monitor) (increase(cpmonitor_labels_total[6h]))
            or sum by (job, monitor, class) (increase(cpmonitor_class_labels_total[6h]))
          ) > 0 and on (job, monitor) cpmonitor_monitor_info{task!="anomaly"}
      - record: monitor_class:cpmonitor_coverage:ratio6h
        expr: |
          (
            sum by (job, monitor) (increase(cpmonitor_covered_total[6h]))
            or sum by (job, monitor, class) (increase(cpmonitor_class_covered_total[6h]))
          ) / monitor_class:cpmonitor_labels:increase6h
      - record: monitor_class:cpmonitor_coverage:margin6h
        expr: |
          9 / monitor_class:cpmonitor_labels:increase6h + 5 * sqrt(
            (
              1 / monitor_class:cpmonitor_labels:increase6h
              + 1 / (monitor:cpmonitor_window_size:max or max by (job, monitor, class) (cpmonitor_window_size))
            ) * on (job, monitor) group_left monitor:cpmonitor_alpha:max
          )

  # At millions of events chance explains almost nothing, so each statistical alert also asks for a least effect.
  - name: cpmonitor.guarantee
    rules:
      - alert: CpmonitorCoverageLow
        expr: |
          monitor_class:cpmonitor_coverage:ratio6h
          and monitor_class:cpmonitor_coverage:ratio6h + monitor_class:cpmonitor_coverage:margin6h
            < on (job, monitor) group_left 1 - monitor:cpmonitor_alpha:max
          and monitor_class:cpmonitor_coverage:ratio6h < on (job, monitor) group_left 1 - 1.1 * monitor:cpmonitor_alpha:max
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.monitor }} covers {{ $value | humanizePercentage }} of {{ with $labels.class }}class {{ . }}{{ else }}labels{{ end }},
            below its target beyond chance
          remedy: Look for an incident on the status page. Turn on adapt, or after a lasting change run cpmonitor ctl CONFIG reset.
      - alert: CpmonitorFlagRateOff
        expr: |
          monitor:cpmonitor_flags_over_expected:ratio10m
          and abs(monitor:cpmonitor_flags_over_expected:ratio10m - 1) > monitor:cpmonitor_flags_over_expected:margin10m
          and (monitor:cpmonitor_flags_over_expected:ratio10m > 1.25 or monitor:cpmonitor_flags_over_expected:ratio10m < 0.5)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.monitor }} flags {{ printf "%.2f" $value }} times as many events as chance would'
          remedy: >-
            High is a signal or a fault, and the status page shows in which leaves. Low is a stale window (thaw or
            reset it) or quantised scores (set ties to random).
      - alert: CpmonitorDrift
        # A fast stream can raise and clear an alarm between two scrapes, so incidents count too.
        expr: |
          max by (job, monitor) (cpmonitor_drift_alarm) == 1
          or sum by (job, monitor) (increase(cpmonitor_incidents_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The scores of {{ $labels.monitor }} have changed"
          remedy: Read the incident on the status page, which says what moved, when and where, and check what changed upstream then.
      - alert: CpmonitorDegraded
        expr: max by (job, monitor) (cpmonitor_degraded) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }} has absorbed a change, so a normal error rate may hide lost sensitivity"
          remedy: Fix the cause or veto its region. If this is the new normal, run cpmonitor ctl CONFIG acknowledge.
      - alert: CpmonitorUnverified
        expr: max by (job, monitor) (cpmonitor_unverified) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The labels of {{ $labels.monitor }} are no fair sample, so its coverage is unverified"
          remedy: Label a random sample of predictions, and send every other label with calibrate set to false.
      - alert: CpmonitorStuckWarming
        expr: monitor_status:cpmonitor_events:rate5m{status="warming"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} has been short of calibration scores for an hour"
          remedy: Give it a reference, raise alpha or group by fewer columns. cpmonitor plan says how many scores it needs.
      - alert: CpmonitorRefitFailing
        expr: sum by (job, monitor) (increase(cpmonitor_failed_refits_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} could not refit its partition and keeps the old one"
          remedy: Read the cause in the daemon's log, then run cpmonitor ctl CONFIG refit.

  - name: cpmonitor.stream
    rules:
      - alert: CpmonitorNoInput
        expr: monitor:cpmonitor_events:rate5m == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} has had no events for 10 minutes"
          remedy: Check that the producer runs, and that its address, format and monitor name match the config.
      - alert: CpmonitorNoLabels
        expr: |
          sum by (job, monitor) (increase(cpmonitor_labels_total[10m])) == 0
          and sum by (job, monitor) (cpmonitor_pending_predictions) > 0
          and on (job, monitor) cpmonitor_monitor_info{task!="anomaly"}
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} has joined no label for a day, so its coverage is unknown"
          remedy: Check the label feed. If cpmonitor_label_fates_total grows, labels arrive but their ids match no prediction.
      - alert: CpmonitorInvalidEvents
        expr: |
          monitor_status:cpmonitor_events:rate5m{status="invalid"} / ignoring (status) monitor:cpmonitor_events:rate5m > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the events of {{ $labels.monitor }} are invalid"
          remedy: Find the cause in cpmonitor_refused_total, and fix the producer or the columns key.
      - alert: CpmonitorDeadTime
        expr: monitor:cpmonitor_dead_time:ratio_rate5m > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The rate cap of {{ $labels.monitor }} is closed {{ $value | humanizePercentage }} of the time"
          remedy: Tighten or prescale the path that leads cpmonitor_path_dropped_total, veto a hot region, or raise max_rate_hz.
      - alert: CpmonitorInputDrops
        expr: increase(cpmonitor_input_gaps_total[5m]) + increase(cpmonitor_input_undecodable_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages to {{ $labels.input }} on {{ $labels.instance }} were lost or could not be decoded"
          remedy: Read the cause in the daemon's log. Where no event may be lost, send with the client over a router.
      - alert: CpmonitorOutputDrops
        expr: increase(cpmonitor_output_dropped_messages_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.output }} on {{ $labels.instance }} is dropping messages"
          remedy: Speed up its reader, send only accepted events, or use a push output, which waits.

  - name: cpmonitor.daemon
    rules:
      - alert: CpmonitorDown
        expr: up{job=~".*cpmonitor.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          remedy: Read the daemon's log and start it again. It recovers from its state_dir.
      - alert: CpmonitorShardMissing
        # A target that leaves service discovery has no `up` at all, so CpmonitorDown is silent.
        expr: |
          count by (job, instance) (count_over_time(up{job=~".*cpmonitor.*"}[1d]))
          unless count by (job, instance) (up{job=~".*cpmonitor.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has left service discovery, so nothing watches it or its share of the events"
          remedy: Find out why its pod or target is gone. If you removed it, silence this alert, which ends after a day.
      - alert: CpmonitorJournalFailing
        expr: cpmonitor_journal_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its journal, so its decisions would not survive a crash"
          remedy: Free space in state_dir or lower journal.max_bytes. Do not restart; journalling resumes by itself.
      - alert: CpmonitorStateLost
        expr: cpmonitor_state_lost > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost stored state, so its windows and pending predictions may be incomplete"
          remedy: Read the cause in cpmonitor ctl CONFIG status. Restore state_dir from a copy, or run cpmonitor ctl CONFIG acknowledge.
      - alert: CpmonitorOutputBlocked
        expr: cpmonitor_output_blocked == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reads no input because {{ $labels.output }} is full"
          remedy: Start or speed up that output's reader, or set its when_full to drop.
      - alert: CpmonitorSaturated
        expr: rate(cpmonitor_busy_seconds_total[5m]) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is busy {{ $value | humanizePercentage }} of the time"
          remedy: Send larger batches, as arrow or packed, or add shards.
      - alert: CpmonitorReloadRefused
        expr: increase(cpmonitor_failed_reloads_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a new config and runs on the old one"
          remedy: Run cpmonitor check CONFIG and fix what it names, since a restart would fail on the same file.
