"""A user's own module as a task."""
