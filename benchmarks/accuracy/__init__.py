"""Accuracy benchmarks, which reproduce.py selects by name."""
