"""The built-in example."""

import numpy as np
import pandas as pd


def example_table(days: int = 120, seed: int = 0) -> pd.DataFrame:
    """Hourly load with a daily cycle, a working week, and mean-reverting noise that is larger by day."""
    times = pd.date_range("2024-01-01", periods=24 * days, freq="h")
    daylight = np.maximum(0, np.sin((times.hour.to_numpy() - 6) * np.pi / 14))
    shocks = np.random.default_rng(seed).normal(size=len(times)) * (1 + 2 * daylight)
    wander = pd.Series(shocks).ewm(alpha=0.15, adjust=False).mean().to_numpy() / 0.15
    return pd.DataFrame(
        {"time": times, "load": (100 + daylight * np.where(times.day_of_week < 5, 30, 10) + wander).round(2)}
    )
