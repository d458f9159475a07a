"""MLflow's "model from code". It is copied into each exported model, and run when that is loaded."""

from pathlib import Path
from typing import Any

import mlflow
import pandas as pd


class SweepWinner(mlflow.pyfunc.PythonModel):
    def load_context(self, context: Any) -> None:
        from sweeps.serving.forecast import forecast
        from sweeps.serving.trained import load_model

        self.trained, self.forecast = load_model(Path(context.artifacts["trained"])), forecast

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        table = pd.DataFrame(model_input)  # with no input schema, MLflow passes records and dicts on as they came
        return self.forecast(self.trained, table, (params or {}).get("samples", 0), (params or {}).get("quantiles"))


mlflow.models.set_model(SweepWinner())
