"""Plug-ins that know a refit by a value that only the table's last rows have."""

import os
import signal
from pathlib import Path

from torch import nn


class Linear(nn.Module):
    def __init__(self, shape, in_refit=None, marker=None):
        super().__init__()
        self.map, self.in_refit, self.marker = nn.Linear(shape.lookback, shape.horizon), in_refit, marker
        self.steps, self.refitting = 0, False

    def forward(self, past):
        if self.training:
            self.steps += 1
            self.refitting = self.refitting or bool(past[..., 0].max() > 4)
            if self.refitting and self.in_refit == "raises":
                raise ValueError("too large")
            if self.refitting and self.in_refit == "is killed" and self.steps > 12 and not Path(self.marker).exists():
                Path(self.marker).touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return self.map(past[..., 0]).unsqueeze(2)
