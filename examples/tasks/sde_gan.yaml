metric: wasserstein
search: {method: grid, scheduler: none}
train: {epochs: 50, batch_size: 128}
models:
  gan:
    task: "sde_gan.py:SDEGAN"
    lr: {values: [0.002, 0.005]}
