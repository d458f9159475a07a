"""Keeps a trial's writes out of the user's project. The keeper imports this, so it uses only the standard library."""
