# One plug-in of each kind, beside the built-in LSTM.
name: plugins
data: {lookback: 96, horizon: 24}
search: {trials: 9}
train: {epochs: 5, batch_size: 64, lr: {distribution: log_uniform_values, min: 1e-3, max: 2e-2}}
models:
  lstm: {}
  gru: {class: "my_model.py:GRUForecaster", width: {min: 16, max: 64}}
  reverting:
    dynamics: "my_sde.py:MeanReverting"
    state: {values: [4, 8]}
    width: {values: [8, 32]}
    solver: reversible_heun
    backprop: {values: [direct, adjoint]}
