"""What training makes of a module, and how that is kept and brought back."""
