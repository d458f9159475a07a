"""The neural SDE, and the engines that solve it."""
