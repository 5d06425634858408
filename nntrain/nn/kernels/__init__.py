"""The arithmetic behind the layers, prepared once as lists of NumPy operations."""
