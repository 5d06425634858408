"""The measurements in docs/benchmarks.md. The entry points are run.py and reproduce.py."""
