"""Optimizers that update a flat weight vector, and learning rate schedules."""
