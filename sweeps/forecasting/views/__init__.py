"""What the terminal and the report say of a table and its forecasts."""
