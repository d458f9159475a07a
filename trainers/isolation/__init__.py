"""From a step that fails to the smallest module that fails alone, and a script that shows it."""
