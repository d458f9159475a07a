# The loss changes as its KL term is annealed, so trials are ranked by the ELBO.
metric: {name: elbo, goal: maximize}
search: {method: grid, grace: 6}
train:
  epochs: 18
  batch_size: 64
  schedule: cosine
  clip: 100
  lr: {values: [0.01, 0.03]}
models:
  sde:
    task: "latent_sde.py:LatentSDE"
    latent: {values: [2, 4]}
    backprop: {values: [direct, checkpoint]}
