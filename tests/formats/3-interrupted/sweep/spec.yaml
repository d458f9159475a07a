format: 1
name: sweep
other_metrics: []
search:
  trials: 3
  method: bayes
  start_with: []
  scheduler: none
  grace: 1
  reduction: 3
  rungs: null
  max_paused: 16
  finish: 1
  seed: 0
  time_limit: null
  trial_time_limit: null
  concurrency: null
  keep: 3
  repeats: 1
train:
  epochs: 3
  batch_size: 32
  lr: {min: 0.005, max: 0.05}
models:
  lstm: {layers: 1, hidden: 2, patch: 2}
  sde: {encoder: 2, state: 2, hidden: 2, patch: 2}
resources: {device: auto, ranks: 1, cpus: 1.0, gpus: null, step_time_limit: 600.0, checkpoint_every: 0.001, 
    autoscale: false}
triage: {finish_on_cpu: false, time_limit: 600.0, audit: true, transfers: true}
tracking: {uri: null, experiment: null, log_every: 10}
setup: []
data:
  time: [day]
  id: null
  missing: []
  not_missing: []
  absent: null
  day_first: null
  time_format: null
  timezone: null
  decimal: null
  delimiter: null
  encoding: null
  wide: null
  header_row: null
  sheet: null
  duplicates: null
  path: data.parquet
  targets: [y]
  inputs: [y]
  known_ahead: []
  lookback: 14
  horizon: 3
  season: 7
  non_negative: null
  calendar: true
  scale: series
  split: {train: null, val: null, test: null, val_from: null, test_from: null, by: time, horizons: null}
metric: mse
final: {ensemble: true, refit: true}
