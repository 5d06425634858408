"""The command line: the only package that prints, handles signals or exits.

Each command imports the rest of nntrain only when it runs, so `--help` does not wait for NumPy.
"""

from nntrain.cli.application import main, nntrain, run

__all__ = ["main", "nntrain", "run"]
