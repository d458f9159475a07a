format: 1
name: Line
other_metrics: []
search:
  trials: 4
  method: random
  start_with: []
  scheduler: asha
  grace: 1
  reduction: 2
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
  schedule: constant
  clip: null
  patience: null
  epochs: 4
  batch_size: 16
  lr: {min: 0.002, max: 0.1}
models:
  line:
    task: 1/lines.py:Line
    width:
      values: [2, 3, 4]
resources: {device: auto, ranks: 1, cpus: 1.0, gpus: null, step_time_limit: 600.0, checkpoint_every: 120.0, 
    autoscale: false}
triage: {finish_on_cpu: false, time_limit: 600.0, audit: true, transfers: true}
tracking: {uri: null, experiment: null, log_every: 10}
setup: []
metric: {name: loss, goal: minimize, target: null}
workdir: /tmp/project
