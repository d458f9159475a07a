"""Forecasting a table: reading it, its baselines, serving a winner, and what the views say of those."""
