format: 1
name: compact-hours
data:
  time: [date]
  id: null
  missing: []
  day_first: null
  time_format: null
  timezone: null
  decimal: null
  delimiter: null
  header_row: null
  sheet: null
  duplicates: null
  path: /tmp/tables/compact-hours.csv
  targets: [wind]
  inputs: [wind]
  known_ahead: []
  lookback: 4
  horizon: 2
  calendar: true
  scale: series
  split: {train: null, val: null, test: null, val_from: null, test_from: null, by: time}
metric: mse
search: {trials: 1, method: tpe, scheduler: asha, grace: 1, reduction: 3, seed: 0, time_limit: null, 
    trial_time_limit: null, concurrency: null, keep: 3}
train:
  epochs: 1
  steps_per_epoch: 5
  lr: {min: 0.001, max: 0.01}
models:
  lstm: {layers: 1, hidden: 2, patch: 1}
resources: {device: auto, ranks: 1, cpus: 1.0, gpus: null, step_time_limit: 600.0, autoscale: false}
triage: {finish_on_cpu: false, time_limit: 600.0, audit: true, transfers: true}
tracking: {uri: null, experiment: null, log_every: 10}
setup: []
