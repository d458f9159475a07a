"""The same as `pyfunc.py`, for the user's own task."""

from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import torch


class TaskWinner(mlflow.pyfunc.PythonModel):
    def load_context(self, context: Any) -> None:
        from sweeps.serving.task import load_module

        self.module = load_module(Path(context.artifacts["trained"]))

    def predict(self, context: Any, model_input: np.ndarray, params: Any = None) -> Any:
        """The module's `forward`, on an array, or on a dict of them as its keyword arguments."""
        floats = next((weight.dtype for weight in self.module.parameters()), torch.float32)

        def tensor(values: Any) -> torch.Tensor:
            found = torch.tensor(np.asarray(values))
            return found.to(floats) if found.is_floating_point() else found

        with torch.no_grad():
            if isinstance(model_input, dict):
                output = self.module(**{name: tensor(values) for name, values in model_input.items()})
            else:
                output = self.module(tensor(model_input))
        return output.numpy() if isinstance(output, torch.Tensor) else output


mlflow.models.set_model(TaskWinner())
