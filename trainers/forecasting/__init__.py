"""Forecasting as a task: windows, their losses and their scores."""
