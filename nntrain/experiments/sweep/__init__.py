"""Hyperparameter sweeps, on Optuna."""
