# For the monitoring profile of docker-compose.yml.
global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: oncesink
    # The service's name resolves to every member.
    dns_sd_configs:
      - {names: [oncesink], type: A, port: 9464, refresh_interval: 5s}
