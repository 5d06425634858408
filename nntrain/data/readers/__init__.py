"""Readers, one module per data format. `registry` selects the reader for a source."""
