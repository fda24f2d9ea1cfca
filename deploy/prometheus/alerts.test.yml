# promtool test rules alerts.test.yml
rule_files:
  - alerts.yml
evaluation_interval: 1m
tests:
  - name: a third failure is a crash loop, across a failover too
    interval: 1m
    input_series:
      - series: rdzv_job_recent_failures{job="rdzv", instance="a", rdzv_job="resnet"}
        values: 0 1 2 stale
      - series: rdzv_job_recent_failures{job="rdzv", instance="b", rdzv_job="resnet"}
        values: _ _ _ 2 3 3 2
      - series: rdzv_job_recent_failures{job="rdzv", instance="b", rdzv_job="bert"}
        values: 2x6
      - series: rdzv_job_recent_failures{job="rdzv", instance="b", rdzv_job="resnet/nodes"}
        values: _ _ _ 2 3 3 2
    alert_rule_test:
      - {eval_time: 3m, alertname: RdzvCrashLoop, exp_alerts: []}
      - eval_time: 4m
        alertname: RdzvCrashLoop
        exp_alerts:
          - exp_labels: {job: rdzv, rdzv_job: resnet, severity: warning}
            exp_annotations:
              summary: resnet has failed 3 times in 15 minutes.
              runbook: "`rdzv status` lists each generation's cause. One host every time: drain it. One exception: fix the job."
      - {eval_time: 6m, alertname: RdzvCrashLoop, exp_alerts: []}

  - name: one failure is reported once, for the workers or else for their launchers
    interval: 1m
    input_series:
      - series: rdzv_job_recent_failures{job="rdzv", instance="a", rdzv_job="resnet"}
        values: 0 1 3 0
      - series: rdzv_job_recent_failures{job="rdzv", instance="a", rdzv_job="resnet/nodes"}
        values: 0 1 2 1
    alert_rule_test:
      - {eval_time: 0m, alertname: RdzvJobFailed, exp_alerts: []}
      - eval_time: 1m
        alertname: RdzvJobFailed
        exp_alerts:
          - exp_labels: {job: rdzv, rdzv_job: resnet, severity: info}
            exp_annotations:
              summary: resnet has failed in the last 15 minutes.
              runbook: "`rdzv why` gives the first cause with its traceback, and `--generation N` does so after a rerun."
      - {eval_time: 2m, alertname: RdzvJobFailed, exp_alerts: []}
      - eval_time: 3m
        alertname: RdzvJobFailed
        exp_alerts:
          - exp_labels: {job: rdzv, rdzv_job: resnet/nodes, severity: info}
            exp_annotations:
              summary: resnet/nodes has failed in the last 15 minutes.
              runbook: "`rdzv why` gives the first cause with its traceback, and `--generation N` does so after a rerun."

  - name: a rank that is slow for ten minutes, and a host that fails again
    interval: 1m
    input_series:
      - series: rdzv_job_slow_share{job="rdzv", instance="a", rdzv_job="resnet"}
        values: 0 0.4x12
      - series: rdzv_suspect_hosts{job="rdzv", instance="a"}
        values: 0 2
    alert_rule_test:
      - {eval_time: 10m, alertname: RdzvSlowRank, exp_alerts: []}
      - eval_time: 12m
        alertname: RdzvSlowRank
        exp_alerts:
          - exp_labels: {job: rdzv, rdzv_job: resnet, severity: warning}
            exp_annotations:
              summary: resnet waits for a slow rank 40% of the time.
              runbook: "`rdzv why` names the slow rank and its host. Look at its data loading, and for other load or a throttled device there."
      - {eval_time: 0m, alertname: RdzvSuspectHost, exp_alerts: []}
      - eval_time: 1m
        alertname: RdzvSuspectHost
        exp_alerts:
          - exp_labels: {job: rdzv, severity: warning}
            exp_annotations:
              summary: "Hosts that have failed or slowed jobs more than once in a day: 2."
              runbook: "`rdzv hosts` lists them. Check or drain each, and meanwhile pass `rdzv hosts --exclude` to sbatch."

  - name: a gathering is stuck after ten minutes, and a slow start is not
    interval: 1m
    input_series:
      - series: rdzv_job_gathering_seconds{job="rdzv", instance="a", rdzv_job="resnet"}
        values: 0+60x13 0
      - series: rdzv_job_gathering_seconds{job="rdzv", instance="a", rdzv_job="bert"}
        values: 0+60x9 0x4
    alert_rule_test:
      - {eval_time: 10m, alertname: RdzvGatheringStuck, exp_alerts: []}
      - eval_time: 12m
        alertname: RdzvGatheringStuck
        exp_alerts:
          - exp_labels: {job: rdzv, rdzv_job: resnet, severity: warning}
            exp_annotations:
              summary: resnet has been gathering for 12m 0s.
              runbook: "`rdzv why` names the missing ranks. Start them with the same job name, world size and run id, or `rdzv abort` the job."
      - {eval_time: 14m, alertname: RdzvGatheringStuck, exp_alerts: []}

  - name: a stall of five minutes is reported, and a long pickle is not
    interval: 1m
    input_series:
      - series: rdzv_job_members{job="rdzv", instance="a", rdzv_job="resnet", state="stalled"}
        values: 0 2x7
      - series: rdzv_job_members{job="rdzv", instance="a", rdzv_job="bert", state="stalled"}
        values: 0 1 1 1 0 1 1 1
      - series: rdzv_job_members{job="rdzv", instance="a", rdzv_job="bert", state="alive"}
        values: 8x7
    alert_rule_test:
      - {eval_time: 5m, alertname: RdzvRankStalled, exp_alerts: []}
      - eval_time: 6m
        alertname: RdzvRankStalled
        exp_alerts:
          - exp_labels: {job: rdzv, rdzv_job: resnet, severity: warning}
            exp_annotations:
              summary: resnet has had stalled ranks for 5 minutes (2 now).
              runbook: "`rdzv why` gives the host and pid. Native code holds its GIL: look with `py-spy dump --native`, and kill it if it is stuck."

  - name: a job that stands still is reported, and a long checkpoint is not
    interval: 1m
    input_series:
      - series: rdzv_job_progress_age_seconds{job="rdzv", instance="a", rdzv_job="resnet"}
        values: 0+60x18 3
      - series: rdzv_job_progress_age_seconds{job="rdzv", instance="a", rdzv_job="bert"}
        values: 0+60x14 3x4
    alert_rule_test:
      - {eval_time: 15m, alertname: RdzvNoProgress, exp_alerts: []}
      - eval_time: 17m
        alertname: RdzvNoProgress
        exp_alerts:
          - exp_labels: {job: rdzv, rdzv_job: resnet, severity: warning}
            exp_annotations:
              summary: No rank of resnet has moved for 17m 0s.
              runbook: "`rdzv why` says who waits for whom, with stacks. If the job hangs, `rdzv abort` it and run it again."
      - {eval_time: 19m, alertname: RdzvNoProgress, exp_alerts: []}

  - name: a server that stays down is reported, and a restart is not
    interval: 1m
    input_series:
      - series: up{job="rdzv", instance="a"}
        values: 1 0 1 0 0 1
      - series: up{job="rdzv", instance="b"}
        values: 1x5
      - series: up{job="node", instance="c"}
        values: 0x5
    alert_rule_test:
      - {eval_time: 1m, alertname: RdzvServerDown, exp_alerts: []}
      - eval_time: 4m
        alertname: RdzvServerDown
        exp_alerts:
          - exp_labels: {job: rdzv, instance: a, severity: critical}
            exp_annotations:
              summary: Prometheus cannot scrape a.
              runbook: &RdzvServerDown "Read the server's log, and start it again on the same state. Training goes on, and calls to the store wait."
      - {eval_time: 5m, alertname: RdzvServerDown, exp_alerts: []}

  - name: a target that has gone from service discovery is down too
    interval: 1m
    input_series:
      - series: up{job="rdzv", instance="a"}
        values: 1 1 stale
    alert_rule_test:
      - {eval_time: 2m, alertname: RdzvServerDown, exp_alerts: []}
      - eval_time: 3m
        alertname: RdzvServerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus cannot scrape any rdzv server.
              runbook: *RdzvServerDown

  - name: standbys alone are an outage, and a failover is not
    interval: 1m
    input_series:
      - series: rdzv_active{job="rdzv", instance="a"}
        values: 1 0 0 0 0 0
      - series: rdzv_active{job="rdzv", instance="b"}
        values: 0 0 1 1 0 0
    alert_rule_test:
      - {eval_time: 1m, alertname: RdzvNoActiveServer, exp_alerts: []}
      - {eval_time: 3m, alertname: RdzvNoActiveServer, exp_alerts: []}
      - eval_time: 5m
        alertname: RdzvNoActiveServer
        exp_alerts:
          - exp_labels: {job: rdzv, severity: critical}
            exp_annotations:
              summary: Every rdzv server that answers is standing by.
              runbook: "A standby's log says what it waits for. Check etcd's quorum with `etcdctl endpoint health`."

  - name: a journal that stays stuck
    interval: 1m
    input_series:
      - series: rdzv_journal_stuck{job="rdzv", instance="a"}
        values: 0 1 1 0
    alert_rule_test:
      - {eval_time: 1m, alertname: RdzvJournalStuck, exp_alerts: []}
      - eval_time: 2m
        alertname: RdzvJournalStuck
        exp_alerts:
          - exp_labels: {job: rdzv, instance: a, severity: critical}
            exp_annotations:
              summary: a cannot commit, so writes and joins wait.
              runbook: "The server's log says why. Free some disk or mend etcd, and the server carries on without a restart."
      - {eval_time: 3m, alertname: RdzvJournalStuck, exp_alerts: []}

  - name: a loop that is always late is reported, and one large join is not
    interval: 1m
    input_series:
      - series: rdzv_event_loop_lag_seconds_sum{job="rdzv", instance="a"}
        values: 0+45x12
      - series: rdzv_event_loop_lag_seconds_sum{job="rdzv", instance="b"}
        values: 0+1x6 50+1x5
    alert_rule_test:
      - {eval_time: 5m, alertname: RdzvServerSlow, exp_alerts: []}
      - eval_time: 12m
        alertname: RdzvServerSlow
        exp_alerts:
          - exp_labels: {job: rdzv, instance: a, severity: warning}
            exp_annotations:
              summary: a is behind with its work 75% of the time.
              runbook: "Give the server a whole core with no CPU limit. If it has one, look for a flood in `rdzv_requests_total`, or move jobs to a second server."

  - name: slow commits are reported, and many fast ones or none are not
    interval: 1m
    input_series:
      - series: rdzv_journal_commit_seconds_sum{job="rdzv", instance="a"}
        values: 0+25x12
      - series: rdzv_journal_commit_seconds_count{job="rdzv", instance="a"}
        values: 0+100x12
      - series: rdzv_journal_commit_seconds_sum{job="rdzv", instance="b"}
        values: 0+50x12
      - series: rdzv_journal_commit_seconds_count{job="rdzv", instance="b"}
        values: 0+50000x12
      - series: rdzv_journal_commit_seconds_sum{job="rdzv", instance="c"}
        values: 9x12
      - series: rdzv_journal_commit_seconds_count{job="rdzv", instance="c"}
        values: 1x12
    alert_rule_test:
      - {eval_time: 5m, alertname: RdzvJournalSlow, exp_alerts: []}
      - eval_time: 12m
        alertname: RdzvJournalSlow
        exp_alerts:
          - exp_labels: {job: rdzv, instance: a, severity: warning}
            exp_annotations:
              summary: Commits on a take 250ms on average.
              runbook: "Every write waits for a commit. Move the state to a local SSD that checkpoints do not share, or check etcd's disks."

  - name: limits that are nearly used up, open files among them
    interval: 1m
    input_series:
      - series: rdzv_limit_used_ratio{job="rdzv", instance="a", limit="disk"}
        values: 0.5 0.85 0.85 0.2
      - series: rdzv_limit_used_ratio{job="rdzv", instance="a", limit="jobs"}
        values: 0.7x3
      - series: process_open_fds{job="rdzv", instance="a"}
        values: 10 900 900 10
      - series: process_max_fds{job="rdzv", instance="a"}
        values: 1000x3
    alert_rule_test:
      - {eval_time: 1m, alertname: RdzvNearLimit, exp_alerts: []}
      - eval_time: 2m
        alertname: RdzvNearLimit
        exp_alerts:
          - exp_labels: {job: rdzv, instance: a, limit: disk, severity: warning}
            exp_annotations:
              summary: a has used 85% of its limit disk.
              runbook: "The server's log names the limit and the largest job. Raise the limit, free some disk, or `rdzv abort` that job."
          - exp_labels: {job: rdzv, instance: a, limit: open_files, severity: warning}
            exp_annotations:
              summary: a has used 90% of its limit open_files.
              runbook: "The server's log names the limit and the largest job. Raise the limit, free some disk, or `rdzv abort` that job."
      - {eval_time: 3m, alertname: RdzvNearLimit, exp_alerts: []}

  - name: a refusal at a limit, and a state that was written anew
    interval: 1m
    input_series:
      - series: rdzv_errors_total{job="rdzv", instance="a", code="limit"}
        values: 0 0 1x20
      - series: rdzv_errors_total{job="rdzv", instance="a", code="timeout"}
        values: 0+1x22
      - series: rdzv_journal_rewrites_total{job="rdzv", instance="a"}
        values: 0 0 1x20
    alert_rule_test:
      - {eval_time: 1m, alertname: RdzvLimitReached, exp_alerts: []}
      - {eval_time: 1m, alertname: RdzvStateRewritten, exp_alerts: []}
      - eval_time: 2m
        alertname: RdzvLimitReached
        exp_alerts:
          - exp_labels: {job: rdzv, instance: a, code: limit, severity: warning}
            exp_annotations:
              summary: a has refused calls or joins at a limit.
              runbook: "Each error names its limit, and so does a warning in the server's log. Raise that limit, or make the job store less."
      - eval_time: 2m
        alertname: RdzvStateRewritten
        exp_alerts:
          - exp_labels: {job: rdzv, instance: a, severity: warning}
            exp_annotations:
              summary: a had to write its state anew.
              runbook: "The server's log says why. Keep cleaners and other programs out of the state folder, and keep room on its disk."
      - {eval_time: 15m, alertname: RdzvLimitReached, exp_alerts: []}
