"""A trained model outside the sweep: forecasts and exports."""
