"""Forecasting models and SDE solvers."""
