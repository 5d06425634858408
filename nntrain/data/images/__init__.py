"""Image files: their formats, their decoding, and images that a caller holds in memory."""
