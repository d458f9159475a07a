from sweeps.forecasting.predict.forecast import forecast

__all__ = ["forecast"]
