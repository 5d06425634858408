"""Verification of backpropagation against finite differences."""
