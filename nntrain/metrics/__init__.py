"""Metrics, confidence intervals and calibration for all tasks."""
