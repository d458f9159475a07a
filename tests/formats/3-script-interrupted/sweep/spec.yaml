format: 1
name: line
other_metrics: []
search:
  trials: 3
  method: grid
  start_with: []
  scheduler: none
  grace: null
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
train: {}
models:
  line:
    script: /tmp/project/script/train.py
    workdir: /tmp/project/script
    lr:
      values: [0.1, 0.4, 20.0, 0.2, 0.3]
    weight_decay: 0.01
resources: {device: auto, ranks: 1, cpus: 1.0, gpus: null, step_time_limit: 600.0, checkpoint_every: 120.0, 
    autoscale: false}
triage: {finish_on_cpu: false, time_limit: 120.0, audit: true, transfers: true}
tracking: {uri: null, experiment: null, log_every: 10}
setup: []
metric: {name: val_loss, goal: minimize, target: null}
