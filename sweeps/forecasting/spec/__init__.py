"""What a forecasting spec adds: the table, the built-in families and plug-ins, and the default search."""
