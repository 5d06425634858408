"""The same work in other libraries. The files in scripts/ are measured as whole processes."""
