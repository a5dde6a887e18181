global:
  scrape_interval: 5s

scrape_configs:
  - job_name: flink
    dns_sd_configs:
      - names: [job, taskmanager]
        type: A
        port: 9249
