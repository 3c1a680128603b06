# For the monitoring profile of docker-compose.yml.
apiVersion: 1
providers:
  - name: oncesink
    type: file
    options: {path: /etc/grafana/dashboards}
