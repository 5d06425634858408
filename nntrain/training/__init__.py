"""The training loop, its objective, the gradient check and the run directory."""
