# python -m sweeps launch examples/scripts/latent_sde.yaml
metric: val_loss
search: {trials: 8}
models:
  latent_sde:
    script: latent_sde.py
    printed: {val_loss: 'val loss (\S+)'}
    lr: {distribution: log_uniform_values, min: 0.002, max: 0.05}
    latent_size: {values: [2, 4, 8]}
    backprop: {values: [direct, checkpoint, adjoint]}
