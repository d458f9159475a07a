import argparse
import json

import torch
import wandb

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--weight-decay", type=float)
arguments = parser.parse_args()
with open("config.json") as file:
    epoch_count = json.load(file)["epochs"]
wandb.init()
inputs = torch.linspace(-1, 1, 32).reshape(16, 2)
targets = inputs[:, :1] - 2 * inputs[:, 1:]
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), arguments.lr, weight_decay=arguments.weight_decay)
for epoch in range(epoch_count):
    optimizer.zero_grad()
    (model(inputs) - targets).square().mean().backward()
    optimizer.step()
    with torch.no_grad():
        wandb.log({"val_loss": (model(inputs) - targets).square().mean()})
    if arguments.lr > 10:
        raise ValueError("lr is too large")
torch.save(model.state_dict(), "weights.pt")
