# `make drill`: four faults on a SIMULATED accelerator. No GPU is involved.
name: drill
data: {lookback: 12, horizon: 4}
setup: [simulated.py]
resources: {device: sim}
search: {method: grid, scheduler: none}
train: {epochs: 2, batch_size: 32, steps_per_epoch: 10}
models:
  bad_param: {class: "faulty.py:BadParam", layers: 3, hidden: 70}
  bad_index: {class: "faulty.py:BadIndex"}
  zero_gradients: {class: "faulty.py:ZeroGradients"}
  chatty: {class: "faulty.py:Chatty"}
