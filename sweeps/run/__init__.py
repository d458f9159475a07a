"""Runs things: a sweep, one trial again, or a check of the installation."""
