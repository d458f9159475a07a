"""Pure rules: what to try, what to prune, and what to do after a failure."""
