"""The config: its schema, YAML parsing, overrides, validation and the resolution of defaults."""
