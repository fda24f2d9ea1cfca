# The server, Prometheus and Grafana on one host. docs/deployment.md has the steps.
name: rdzv

services:
  rdzv:
    image: rdzv
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      RDZV_TOKEN_FILE: /run/secrets/token
    secrets: [token]
    ports:
      - "29600:29600"
      - "127.0.0.1:29601:29601"
    volumes:
      - state:/var/lib/rdzv
    healthcheck:
      test:
        - CMD
        - python3
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:29601/readyz")
      interval: 10s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits:
      nofile: 524288 # One connection a member.
    restart: unless-stopped

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    ports:
      - "127.0.0.1:9090:9090"
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    restart: unless-stopped

  grafana:
    image: docker.io/grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana-password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/rdzv.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    secrets: [grafana-password]
    ports:
      - "127.0.0.1:3000:3000"
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro
    depends_on: [prometheus]
    restart: unless-stopped

secrets:
  token:
    file: ./secrets/token
  grafana-password:
    file: ./secrets/grafana-password

volumes:
  state:
  metrics:
  grafana:
