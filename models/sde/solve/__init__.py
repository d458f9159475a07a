"""A fixed-step solver for any torchsde module. `sdeint` is the way in, and `loop` the place to start reading."""
