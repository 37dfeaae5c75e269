# promtool test rules rules.test.yml
# Each case lists every alert that fires, so the healthy monitors beside the sick ones test for false alerts.
rule_files: [rules.yml]
evaluation_interval: 1m
group_eval_order: [cpmonitor.recording, cpmonitor.guarantee, cpmonitor.stream, cpmonitor.daemon]

tests:
  - name: coverage
    interval: 1m
    input_series:
      # Two shards at 0.9 and 0.5, weighted 3 to 1: 0.8 in all, where the mean of the ratios is 0.7.
      - {series: 'cpmonitor_labels_total{monitor="low", instance="a"}', values: 0+300x30}
      - {series: 'cpmonitor_covered_total{monitor="low", instance="a"}', values: 0+270x30}
      - {series: 'cpmonitor_labels_total{monitor="low", instance="b"}', values: 0+100x30}
      - {series: 'cpmonitor_covered_total{monitor="low", instance="b"}', values: 0+50x30}
      - {series: 'cpmonitor_window_size{monitor="low"}', values: 10000x30}
      - {series: 'cpmonitor_alpha{monitor="low"}', values: 0.1x30}
      - {series: 'cpmonitor_monitor_info{monitor="low", task="regression"}', values: 1x30}
      # The same 0.8 from 150 labels may be chance.
      - {series: 'cpmonitor_labels_total{monitor="few"}', values: 0+5x30}
      - {series: 'cpmonitor_covered_total{monitor="few"}', values: 0+4x30}
      - {series: 'cpmonitor_window_size{monitor="few"}', values: 10000x30}
      - {series: 'cpmonitor_alpha{monitor="few"}', values: 0.1x30}
      - {series: 'cpmonitor_monitor_info{monitor="few", task="regression"}', values: 1x30}
      # So may 0.85 from a window of 100 scores, however many labels measure it.
      - {series: 'cpmonitor_labels_total{monitor="small"}', values: 0+100000x30}
      - {series: 'cpmonitor_covered_total{monitor="small"}', values: 0+85000x30}
      - {series: 'cpmonitor_window_size{monitor="small"}', values: 100x30}
      - {series: 'cpmonitor_alpha{monitor="small"}', values: 0.1x30}
      - {series: 'cpmonitor_monitor_info{monitor="small", task="regression"}', values: 1x30}
      # A total of 0.895 is too near the target to matter, and hides a rare class at 0.4. A pooled class has no target.
      - {series: 'cpmonitor_labels_total{monitor="sets"}', values: 0+10000x30}
      - {series: 'cpmonitor_covered_total{monitor="sets"}', values: 0+8950x30}
      - {series: 'cpmonitor_class_labels_total{monitor="sets", class="fraud"}', values: 0+100x30}
      - {series: 'cpmonitor_class_covered_total{monitor="sets", class="fraud"}', values: 0+40x30}
      - {series: 'cpmonitor_class_labels_total{monitor="sets", class="pooled"}', values: 0+100x30}
      - {series: 'cpmonitor_class_covered_total{monitor="sets", class="pooled"}', values: 0+40x30}
      - {series: 'cpmonitor_window_size{monitor="sets", class="fraud"}', values: 1000000x30}
      - {series: 'cpmonitor_alpha{monitor="sets"}', values: 0.1x30}
      - {series: 'cpmonitor_monitor_info{monitor="sets", task="classification"}', values: 1x30}
      # Signal efficiency is not coverage.
      - {series: 'cpmonitor_labels_total{monitor="jets"}', values: 0+1000x30}
      - {series: 'cpmonitor_covered_total{monitor="jets"}', values: 0+500x30}
      - {series: 'cpmonitor_window_size{monitor="jets"}', values: 10000x30}
      - {series: 'cpmonitor_alpha{monitor="jets"}', values: 0.1x30}
      - {series: 'cpmonitor_monitor_info{monitor="jets", task="anomaly"}', values: 1x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: CpmonitorCoverageLow
        exp_alerts:
          - exp_labels: {monitor: low, severity: critical}
            exp_annotations:
              summary: low covers 80% of labels, below its target beyond chance
              remedy: &coverage Look for an incident on the status page. Turn on adapt, or after a lasting change run cpmonitor ctl CONFIG reset.
          - exp_labels: {monitor: sets, class: fraud, severity: critical}
            exp_annotations:
              summary: sets covers 40% of class fraud, below its target beyond chance
              remedy: *coverage

  - name: flag rate
    interval: 1m
    input_series:
      - {series: 'cpmonitor_flags_total{monitor="high"}', values: 0+2000x20}
      - {series: 'cpmonitor_flags_total{monitor="silent"}', values: 0x20}
      - {series: 'cpmonitor_flags_total{monitor="near"}', values: 0+1100x20}
      - {series: 'cpmonitor_flags_total{monitor="few"}', values: 0+0.2x20}
      - {series: 'cpmonitor_expected_flags_total{monitor="high"}', values: 0+1000x20}
      - {series: 'cpmonitor_expected_flags_total{monitor="silent"}', values: 0+1000x20}
      - {series: 'cpmonitor_expected_flags_total{monitor="near"}', values: 0+1000x20}
      - {series: 'cpmonitor_expected_flags_total{monitor="few"}', values: 0+0.001x20}
      - {series: 'cpmonitor_alpha{monitor="high"}', values: 0.01x20}
      - {series: 'cpmonitor_alpha{monitor="silent"}', values: 0.01x20}
      - {series: 'cpmonitor_alpha{monitor="near"}', values: 0.01x20}
      - {series: 'cpmonitor_alpha{monitor="few"}', values: 0.01x20}
      - {series: 'cpmonitor_window_size{monitor="high"}', values: 100000x20}
      - {series: 'cpmonitor_window_size{monitor="silent"}', values: 100000x20}
      - {series: 'cpmonitor_window_size{monitor="near"}', values: 10000000x20}
      - {series: 'cpmonitor_window_size{monitor="few"}', values: 100000x20}
    promql_expr_test:
      - expr: &firing count by (alertname, monitor, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="CpmonitorFlagRateOff", monitor="high"}', value: 1}
          - {labels: '{alertname="CpmonitorFlagRateOff", monitor="silent"}', value: 1}

  - name: states
    interval: 1m
    input_series:
      - {series: 'cpmonitor_drift_alarm{monitor="moved", instance="a"}', values: 0x60}
      - {series: 'cpmonitor_drift_alarm{monitor="moved", instance="b"}', values: 0x37 1x20}
      - {series: 'cpmonitor_incidents_total{monitor="brief"}', values: 3x37 4x20}
      - {series: 'cpmonitor_incidents_total{monitor="calm"}', values: 3x60}
      - {series: 'cpmonitor_degraded{monitor="moved"}', values: 0x37 1x20}
      - {series: 'cpmonitor_degraded{monitor="calm"}', values: 0x60}
      - {series: 'cpmonitor_unverified{monitor="biased"}', values: 1x60}
      - {series: 'cpmonitor_unverified{monitor="calm"}', values: 0x37 1x20}
      - {series: 'cpmonitor_failed_refits_total{monitor="moved"}', values: 0x37 1x20}
      - {series: 'cpmonitor_failed_refits_total{monitor="calm"}', values: 2x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="CpmonitorDrift", monitor="moved"}', value: 1}
          - {labels: '{alertname="CpmonitorDrift", monitor="brief"}', value: 1}
          - {labels: '{alertname="CpmonitorDegraded", monitor="moved"}', value: 1}
          - {labels: '{alertname="CpmonitorUnverified", monitor="biased"}', value: 1}
          - {labels: '{alertname="CpmonitorRefitFailing", monitor="moved"}', value: 1}

  - name: stream
    interval: 1m
    input_series:
      - {series: 'cpmonitor_events_total{monitor="cold", status="warming"}', values: 0+10x70}
      - {series: 'cpmonitor_events_total{monitor="quiet", status="ok"}', values: 0+10x55 550x15}
      - {series: 'cpmonitor_events_total{monitor="dirty", status="ok"}', values: 0+95x70}
      - {series: 'cpmonitor_events_total{monitor="dirty", status="invalid"}', values: 0+5x70}
      - {series: 'cpmonitor_events_total{monitor="fine", status="warming"}', values: 0+10x20 200x50}
      - {series: 'cpmonitor_events_total{monitor="fine", status="invalid"}', values: 0+1x70}
      - {series: 'cpmonitor_events_total{monitor="fine", status="ok", instance="busy"}', values: 0+1000x70}
      - {series: 'cpmonitor_events_total{monitor="fine", status="ok", instance="idle"}', values: 0x70}
      - {series: 'cpmonitor_trigger_dead_seconds_total{monitor="capped"}', values: 0+6x70}
      - {series: 'cpmonitor_trigger_elapsed_seconds_total{monitor="capped"}', values: 0+60x70}
      - {series: 'cpmonitor_trigger_dead_seconds_total{monitor="fine"}', values: 0+0.1x70}
      - {series: 'cpmonitor_trigger_elapsed_seconds_total{monitor="fine"}', values: 0+60x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="CpmonitorStuckWarming", monitor="cold"}', value: 1}
          - {labels: '{alertname="CpmonitorNoInput", monitor="quiet"}', value: 1}
          - {labels: '{alertname="CpmonitorInvalidEvents", monitor="dirty"}', value: 1}
          - {labels: '{alertname="CpmonitorDeadTime", monitor="capped"}', value: 1}

  - name: labels
    interval: 4m
    input_series:
      - {series: 'cpmonitor_labels_total{monitor="starved"}', values: 7x375}
      - {series: 'cpmonitor_labels_total{monitor="batched"}', values: 7x180 900x195}
      - {series: 'cpmonitor_labels_total{monitor="jets"}', values: 0x375}
      - {series: 'cpmonitor_pending_predictions{monitor="starved"}', values: 100x375}
      - {series: 'cpmonitor_pending_predictions{monitor="batched"}', values: 100x375}
      - {series: 'cpmonitor_pending_predictions{monitor="jets"}', values: 100x375}
      - {series: 'cpmonitor_monitor_info{monitor="starved", task="regression"}', values: 1x375}
      - {series: 'cpmonitor_monitor_info{monitor="batched", task="regression"}', values: 1x375}
      - {series: 'cpmonitor_monitor_info{monitor="jets", task="anomaly"}', values: 1x375}
    promql_expr_test:
      - {expr: *firing, eval_time: 23h, exp_samples: []}
      - expr: *firing
        eval_time: 25h
        exp_samples:
          - {labels: '{alertname="CpmonitorNoLabels", monitor="starved"}', value: 1}

  - name: daemon
    interval: 1m
    input_series:
      - {series: 'up{job="cpmonitor", instance="dead"}', values: 1x9 0x30}
      - {series: 'up{job="other", instance="not-ours"}', values: 0x40}
      - {series: 'cpmonitor_input_gaps_total{instance="lossy"}', values: 0x9 0+1x30}
      - {series: 'cpmonitor_input_undecodable_total{instance="lossy"}', values: 0x40}
      - {series: 'cpmonitor_input_gaps_total{instance="garbled"}', values: 0x40}
      - {series: 'cpmonitor_input_undecodable_total{instance="garbled"}', values: 0x9 0+1x30}
      - {series: 'cpmonitor_output_dropped_messages_total{instance="lossy"}', values: 5x9 5+1x30}
      - {series: 'cpmonitor_journal_failing{instance="full"}', values: 0x9 1x30}
      - {series: 'cpmonitor_output_blocked{instance="stalled"}', values: 0x9 1x30}
      - {series: 'cpmonitor_busy_seconds_total{instance="hot"}', values: 0+30x9 300+59x30}
      - {series: 'cpmonitor_busy_seconds_total{instance="fine"}', values: 0+30x40}
      - {series: 'cpmonitor_failed_reloads_total{instance="stale"}', values: 0x9 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CpmonitorDown", instance="dead"}', value: 1}
          - {labels: '{alertname="CpmonitorInputDrops", instance="lossy"}', value: 1}
          - {labels: '{alertname="CpmonitorInputDrops", instance="garbled"}', value: 1}
          - {labels: '{alertname="CpmonitorOutputDrops", instance="lossy"}', value: 1}
          - {labels: '{alertname="CpmonitorJournalFailing", instance="full"}', value: 1}
          - {labels: '{alertname="CpmonitorOutputBlocked", instance="stalled"}', value: 1}
          - {labels: '{alertname="CpmonitorSaturated", instance="hot"}', value: 1}
          - {labels: '{alertname="CpmonitorReloadRefused", instance="stale"}', value: 1}

  - name: lost state
    interval: 1m
    input_series:
      - {series: 'cpmonitor_state_lost{instance="whole"}', values: 0x30}
      # Two monitors lose state, and are acknowledged one after the other.
      - {series: 'cpmonitor_state_lost{instance="wiped"}', values: 0x4 2x4 1x4 0x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 5m
        exp_samples: &lost [{labels: '{alertname="CpmonitorStateLost", instance="wiped"}', value: 1}]
      - {expr: *firing, eval_time: 14m, exp_samples: *lost}
      - {expr: *firing, eval_time: 15m, exp_samples: []}

  - name: service discovery
    interval: 1m
    input_series:
      - {series: 'up{job="cpmonitor", instance="stays"}', values: 1x30}
      - {series: 'up{job="cpmonitor", instance="gone"}', values: 1x9 stale}
      - {series: 'up{job="cpmonitor-alone", instance="only"}', values: 1x9 stale}
      - {series: 'up{job="cpmonitor", instance="moved", node="a"}', values: 1x9 stale}
      - {series: 'up{job="cpmonitor", instance="moved", node="b"}', values: _x11 1x20}
      - {series: 'up{job="other", instance="not-ours"}', values: 1x9 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: []}
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="CpmonitorShardMissing", instance="gone"}', value: 1}
          - {labels: '{alertname="CpmonitorShardMissing", instance="only"}', value: 1}
