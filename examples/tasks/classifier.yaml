metric: {name: accuracy, goal: maximize}
search: {trials: 6, keep: 2, repeats: 3, grace: 3}
train:
  epochs: 9
  batch_size: 64
  clip: 1.0
  lr: {distribution: log_uniform_values, min: 3e-3, max: 2e-2}
models:
  lstm:
    task: "classifier.py:Classifier"
    layers: {values: [2, 3]}
    hidden: {values: [24, 48]}
