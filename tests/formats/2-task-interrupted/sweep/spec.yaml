format: 1
name: Line
search: {trials: 3, method: grid, scheduler: none, grace: 1, reduction: 3, seed: 0, time_limit: null, 
    trial_time_limit: null, concurrency: null, keep: 2, repeats: 1}
train: {schedule: constant, clip: null, patience: null, epochs: 4, batch_size: 16}
models:
  plain:
    task: 1/lines.py:Line
    width:
      values: [2, 3, 4]
    train: {lr: 0.05}
  decays:
    task: 1/lines.py:Decays
    width:
      values: [2, 3, 4]
resources: {device: auto, ranks: 1, cpus: 1.0, gpus: null, step_time_limit: 600.0, checkpoint_every: 120.0, 
    autoscale: false}
triage: {finish_on_cpu: false, time_limit: 600.0, audit: true, transfers: true}
tracking: {uri: null, experiment: null, log_every: 10}
setup: []
metric: {name: loss, goal: minimize, target: null}
workdir: /tmp/project
