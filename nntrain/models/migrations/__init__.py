"""Readers of earlier checkpoint formats. No other code knows about those formats."""
