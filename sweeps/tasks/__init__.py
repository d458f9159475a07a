"""A user's own task: its spec, W&B sweep files, and its trained module."""
