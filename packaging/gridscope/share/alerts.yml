# Prometheus alert rules for gridscope. They expect the scrape jobs `gridscope` for /metrics and `gridscope-sites` for /metrics/sites.
# An upgrade replaces this file, so copy it before you change a threshold.
groups:
  - name: gridscope-gateway
    rules:
      - alert: GridscopeDown
        expr: up{job=~"gridscope.*"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus cannot scrape the gateway at {{ $labels.instance }}"
          description: "The gateway is down, or refuses the token of the job {{ $labels.job }}."
      - alert: GridscopeDiskFull
        expr: gridscope_disk_free_bytes / gridscope_disk_size_bytes < 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The disk of the gateway's store has {{ $value | humanizePercentage }} free"
          description: "Add space, or set [retention]."
      - alert: GridscopeStoreFails
        expr: increase(gridscope_failed_deliveries_total[10m]) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The store does not take the agents' records"
          description: "Agents keep the records in their spools. The gateway's log has the cause."
      - alert: GridscopeDamagedRecords
        expr: gridscope_damaged_records > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} stored records cannot be read"
          description: "Run gridscope check."
  - name: gridscope-sites
    rules:
      - alert: GridscopeNoAgent
        expr: up{job="gridscope-sites"} == 1 unless on (job, instance) gridscope_agents{kind="scheduler"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No scheduler's agent has reported to this gateway"
          description: "Start the agent, or run gridscope-agent doctor on its host."
      - alert: GridscopeAgentSilent
        expr: gridscope_agents{kind="scheduler", state="silent"} > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "An agent of {{ $labels.origin }} does not report"
          description: "Run gridscope agents, and gridscope-agent doctor on its host."
      - alert: GridscopeNodeAgentsSilent
        expr: gridscope_agents{kind="node", state="silent"} > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} node agents of {{ $labels.origin }} do not report"
          description: "gridscope agents lists them."
      - alert: GridscopeSchedulerLags
        expr: gridscope_scheduler_lag_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.scheduler }} at {{ $labels.origin }} was last read {{ $value | humanizeDuration }} ago"
          description: "Its jobs' states are out of date. gridscope agents shows the agent's problems."
      - alert: GridscopeLongWait
        expr: gridscope_longest_wait_seconds > 7 * 86400
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "A job on {{ $labels.scheduler }} has waited for {{ $value | humanizeDuration }}"
          description: "gridscope queue shows what holds it back."
      - alert: GridscopeJobsFail
        expr: >-
          sum without (outcome) (gridscope_last_hour_attempts{outcome="failed"}) / sum without (outcome) (gridscope_last_hour_attempts) > 0.5
          and sum without (outcome) (gridscope_last_hour_attempts) >= 50
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last hour's attempts failed at {{ $labels.site }}"
          description: "One user can cause this. gridscope incidents shows whether several users are affected."
      # Remove this rule if the gateway sends its incidents to Alertmanager itself.
      - alert: GridscopeIncidentOpen
        expr: gridscope_incident_open{silenced="false"} == 1
        for: 0s
        labels: { severity: warning }
        annotations:
          summary: "An incident of the kind {{ $labels.kind }} is open at {{ $labels.place }}"
          description: "gridscope incidents shows the evidence."
