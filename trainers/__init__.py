"""Runs one attempt at a trial and reports what happened. Needs torch, and no cluster."""
