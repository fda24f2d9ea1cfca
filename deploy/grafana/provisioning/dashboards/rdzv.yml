apiVersion: 1
providers:
  - name: rdzv
    type: file
    options:
      path: /var/lib/grafana/dashboards
