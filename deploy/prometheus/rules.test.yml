# promtool test rules rules.test.yml
rule_files:
  - rules.yml

tests:
  - interval: 1m
    input_series:
      - series: fedmore_coordinator_site_connected{site="north"}
        values: 1 0x40
      - series: fedmore_coordinator_site_connected{site="south"}
        values: 1 0x10 1x30
      - series: fedmore_site_instructions_total{outcome="done"}
        values: 0+1x40
      - series: fedmore_site_instructions_total{outcome="approval"}
        values: 0+2x40
    alert_rule_test:
      - eval_time: 20m
        alertname: FedmoreSiteAbsent
        exp_alerts: []
      - eval_time: 35m
        alertname: FedmoreSiteAbsent
        exp_alerts:
          - exp_labels: {severity: warning, site: north}
            exp_annotations: {summary: "The site north is not connected."}
      - eval_time: 35m
        alertname: FedmoreSiteDeclining
        exp_alerts:
          - exp_labels: {severity: warning, outcome: approval}
            exp_annotations: {summary: "This site keeps declining work (approval). Read its log."}
