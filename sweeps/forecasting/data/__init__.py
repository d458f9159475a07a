"""From a table to the arrays that trials train on, and the baselines to beat."""
