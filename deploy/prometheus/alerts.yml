# `job` is Prometheus's own label, and stands for the servers that share one state.
# `rdzv_job` is the training job. Its alerts drop `instance`, so that a failover keeps their identity.
groups:
  - name: rdzv-jobs
    rules:
      - alert: RdzvJobFailed
        # A failure of torchrun's workers restarts their launchers too. It is reported once.
        expr: >-
          max without (instance, pod) (rdzv_job_recent_failures) > 0 < 3
          unless label_replace(max without (instance, pod) (rdzv_job_recent_failures) > 0,
          "rdzv_job", "$1/nodes", "rdzv_job", "(.*)")
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.rdzv_job }} has failed in the last 15 minutes."
          runbook: "`rdzv why` gives the first cause with its traceback, and `--generation N` does so after a rerun."

      - alert: RdzvCrashLoop
        expr: >-
          max without (instance, pod) (rdzv_job_recent_failures) >= 3
          unless label_replace(max without (instance, pod) (rdzv_job_recent_failures) >= 3,
          "rdzv_job", "$1/nodes", "rdzv_job", "(.*)")
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.rdzv_job }} has failed {{ $value }} times in 15 minutes."
          runbook: "`rdzv status` lists each generation's cause. One host every time: drain it. One exception: fix the job."

      - alert: RdzvGatheringStuck
        expr: max without (instance, pod) (rdzv_job_gathering_seconds) > 600
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.rdzv_job }} has been gathering for {{ $value | humanizeDuration }}."
          runbook: "`rdzv why` names the missing ranks. Start them with the same job name, world size and run id, or `rdzv abort` the job."

      - alert: RdzvRankStalled
        expr: max without (instance, pod, state) (rdzv_job_members{state="stalled"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.rdzv_job }} has had stalled ranks for 5 minutes ({{ $value }} now)."
          runbook: "`rdzv why` gives the host and pid. Native code holds its GIL: look with `py-spy dump --native`, and kill it if it is stuck."

      - alert: RdzvNoProgress
        expr: max without (instance, pod) (rdzv_job_progress_age_seconds) > 900
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "No rank of {{ $labels.rdzv_job }} has moved for {{ $value | humanizeDuration }}."
          runbook: "`rdzv why` says who waits for whom, with stacks. If the job hangs, `rdzv abort` it and run it again."

      - alert: RdzvSlowRank
        expr: max without (instance, pod) (rdzv_job_slow_share) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.rdzv_job }} waits for a slow rank {{ $value | humanizePercentage }} of the time."
          runbook: "`rdzv why` names the slow rank and its host. Look at its data loading, and for other load or a throttled device there."

      - alert: RdzvSuspectHost
        expr: max without (instance, pod) (rdzv_suspect_hosts) > 0
        labels:
          severity: warning
        annotations:
          summary: "Hosts that have failed or slowed jobs more than once in a day: {{ $value }}."
          runbook: "`rdzv hosts` lists them. Check or drain each, and meanwhile pass `rdzv hosts --exclude` to sbatch."

  - name: rdzv-server
    rules:
      - alert: RdzvServerDown
        expr: up{job=~".*rdzv.*"} == 0 or absent(up{job=~".*rdzv.*"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Prometheus cannot scrape {{ or $labels.instance \"any rdzv server\" }}."
          runbook: "Read the server's log, and start it again on the same state. Training goes on, and calls to the store wait."

      - alert: RdzvNoActiveServer
        expr: max without (instance, pod) (rdzv_active) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Every rdzv server that answers is standing by.
          runbook: "A standby's log says what it waits for. Check etcd's quorum with `etcdctl endpoint health`."

      - alert: RdzvJournalStuck
        expr: rdzv_journal_stuck == 1
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot commit, so writes and joins wait."
          runbook: "The server's log says why. Free some disk or mend etcd, and the server carries on without a restart."

      - alert: RdzvServerSlow
        # A share of time, not a quantile: one long pause is a single sample among many short ones.
        expr: rate(rdzv_event_loop_lag_seconds_sum[5m]) > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is behind with its work {{ $value | humanizePercentage }} of the time."
          runbook: "Give the server a whole core with no CPU limit. If it has one, look for a flood in `rdzv_requests_total`, or move jobs to a second server."

      - alert: RdzvJournalSlow
        expr: rate(rdzv_journal_commit_seconds_sum[5m]) / rate(rdzv_journal_commit_seconds_count[5m]) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Commits on {{ $labels.instance }} take {{ $value | humanizeDuration }} on average."
          runbook: "Every write waits for a commit. Move the state to a local SSD that checkpoints do not share, or check etcd's disks."

      - alert: RdzvNearLimit
        expr: >-
          rdzv_limit_used_ratio > 0.8
          or label_replace(process_open_fds{job=~".*rdzv.*"} / process_max_fds > 0.8, "limit", "open_files", "", "")
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its limit {{ $labels.limit }}."
          runbook: "The server's log names the limit and the largest job. Raise the limit, free some disk, or `rdzv abort` that job."

      - alert: RdzvLimitReached
        expr: increase(rdzv_errors_total{code="limit"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has refused calls or joins at a limit."
          runbook: "Each error names its limit, and so does a warning in the server's log. Raise that limit, or make the job store less."

      - alert: RdzvStateRewritten
        expr: increase(rdzv_journal_rewrites_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} had to write its state anew."
          runbook: "The server's log says why. Keep cleaners and other programs out of the state folder, and keep room on its disk."
