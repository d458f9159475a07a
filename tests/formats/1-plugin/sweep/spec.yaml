format: 1
name: stored
data:
  time: [time]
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
  path: data.parquet
  targets: [load]
  inputs: [load]
  known_ahead: []
  lookback: 6
  horizon: 2
  calendar: true
  scale: series
  split: {train: null, val: null, test: null, val_from: null, test_from: null, by: time}
metric: mse
search: {trials: 1, method: tpe, scheduler: none, grace: 1, reduction: 3, seed: 0, time_limit: null, 
    trial_time_limit: null, concurrency: 1, keep: 3}
train:
  epochs: 6
  batch_size: 32
  lr: {min: 0.5, max: 0.7}
  schedule: constant
  patience: null
models:
  warming: {class: 1/warming.py:Warming}
resources: {device: auto, ranks: 1, cpus: 1.0, gpus: null, step_time_limit: 600.0, autoscale: false}
triage: {finish_on_cpu: false, time_limit: 600.0, audit: true, transfers: true}
tracking: {uri: null, experiment: null, log_every: 10}
setup: []
