"""The fused engine: a whole solve of the built-in SDE, and its backward pass, as one autograd function."""
