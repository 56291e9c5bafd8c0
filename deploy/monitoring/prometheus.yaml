# A Prometheus for BizBuddy, or the two entries to add to yours. See docs/how-to/monitor.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: bizbuddy
    scheme: https
    authorization:
      credentials_file: bizbuddy.token # of an auditor who has no tenant
    static_configs:
      # Every server answers for the whole installation, so one address is enough.
      - targets: [bizbuddy.example.com]
