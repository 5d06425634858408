"""Training, validation and test splits: made once from hashes, then restored from a manifest."""
