# Sample Prometheus rules for opco-relay; monitoring.md explains the metrics.
# Every replica reports the same lane gauges, hence `max`. Counters are each replica's own, hence `sum`.
groups:
  - name: opco-relay
    rules:
      - alert: OpcoRelayDown
        expr: up{job="opco-relay"} == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: OpcoRelayStoreDown
        expr: opco_relay_store_up == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $labels.store }}, so it refuses new jobs."

      - alert: OpcoRelayCredentialsRefused
        expr: max by (opco) (opco_relay_lane_paused{reason="credentials"}) == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.opco }} refuses the relay's client credentials. Run `opco-relay check`."

      - alert: OpcoRelayJobsNeedAPerson
        expr: max by (opco) (opco_relay_unknown_outcomes) > 0
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value }} jobs may have reached {{ $labels.opco }}. Check there, then resolve them in the console."

      - alert: OpcoRelayLanePaused
        expr: max by (opco, reason) (opco_relay_lane_paused{reason!="credentials"}) == 1
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "The lane of {{ $labels.opco }} has stood still for an hour ({{ $labels.reason }}). Its jobs wait."

      - alert: OpcoRelayRouteDown
        expr: max by (opco, route) (opco_relay_lane_route_down) == 1
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.route }} has been down at {{ $labels.opco }} for an hour. Its jobs wait; the others go on."

      - alert: OpcoRelayJobsHeld
        expr: max by (opco, reason) (opco_relay_lane_held_jobs) > 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value }} jobs for {{ $labels.opco }} wait with reason {{ $labels.reason }}. The console shows whose they are."

      # Jobs that are held grow old too, and the rules above report those.
      - alert: OpcoRelayLaneBehind
        expr: |
          max by (opco) (opco_relay_lane_oldest_waiting_seconds) > 900
          unless max by (opco) (opco_relay_lane_paused) == 1
          unless max by (opco) (opco_relay_lane_route_down) == 1
          unless max by (opco) (opco_relay_lane_held_jobs) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "A job for {{ $labels.opco }} has waited {{ $value | humanizeDuration }}. Check the workers and the lane's limits."

      # Refusals are left out: they are the caller's to mend.
      - alert: OpcoRelayJobsFailing
        expr: |
          sum by (opco, code) (increase(opco_relay_jobs_ended_total{
            code=~"OPCO_UNAVAILABLE|OPCO_REPLY_INVALID|WORKER_LOST|PAYLOAD_UNREADABLE"}[15m])) > 0
        labels: { severity: ticket }
        annotations:
          summary: "Jobs for {{ $labels.opco }} fail with {{ $labels.code }}."

      - alert: OpcoRelayMostJobsRefused
        expr: |
          sum by (opco) (increase(opco_relay_jobs_ended_total{code=~"OPCO_REJECTED|OPCO_FORBIDDEN|OPCO_NOT_FOUND"}[1h]))
          > sum by (opco) (increase(opco_relay_jobs_ended_total{state="completed"}[1h])) + 20
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.opco }} refuses most jobs. Its API or its address may have changed."

      - alert: OpcoRelayCallsSlow
        expr: histogram_quantile(0.95, sum by (opco, le) (rate(opco_relay_call_seconds_bucket[15m]))) > 20
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "Calls to {{ $labels.opco }} come near the default timeout, past which their outcome is unknown."

      - alert: OpcoRelayOverloaded
        expr: rate(opco_relay_overload_refusals_total[5m]) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} turns requests away. Add a replica."

      - alert: OpcoRelayWebhookBacklog
        expr: max(opco_relay_webhook_backlog) > 1000
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value }} webhook deliveries wait. A receiver is down or slow."
