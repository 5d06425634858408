"""The tasks: one subpackage each, listed in `registry.py`, and the interfaces they implement."""
