"""Speed and memory benchmarks, which run.py selects by name."""
