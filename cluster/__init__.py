"""Carries attempts to workers through Ray Tune, and their reports back. Every import of Ray is here."""
