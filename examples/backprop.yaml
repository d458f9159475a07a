# Each backprop mode and both engines, on the built-in synthetic series. For your own table:
#     python -m sweeps launch examples/backprop.yaml --data FILE --target COLUMN
name: backprop
data: {lookback: 96, horizon: 24}
metric: crps
search: {trials: 12, time_limit: 30m}
train:
  epochs: 6
  batch_size: 64
  lr: {distribution: log_uniform_values, min: 1e-3, max: 2e-2}
models:
  lstm:
    layers: {values: [1, 2, 3]}
    hidden: {values: [32, 70]}
  fused: {type: sde, state: {values: [8, 16]}}
  direct: &unfused
    type: sde
    engine: torchsde
    sde_type: {values: [ito, stratonovich]}      # only pairs that fit are drawn
    solver: {values: [euler, midpoint, reversible_heun]}
    noise: {values: [diagonal, additive, general]}
  checkpoint:
    <<: *unfused
    backprop: checkpoint
  adjoint:
    <<: *unfused
    backprop: adjoint
