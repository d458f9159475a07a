search: {trials: 8, grace: 3}
train:
  epochs: 12
  batch_size: 32
  schedule: cosine
  clip: 1.0
  lr: {distribution: log_uniform_values, min: 2e-3, max: 3e-2}
models:
  attention:
    task: "seq2seq.py:Seq2Seq"
    width: {values: [8, 16]}
    hidden: {values: [32, 64]}
