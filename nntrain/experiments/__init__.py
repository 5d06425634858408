"""Whole jobs, from a config to a run directory: fit, cross-validation and hyperparameter sweeps."""
