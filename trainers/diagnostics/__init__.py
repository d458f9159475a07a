"""Instruments that attach to the training loop from outside."""
