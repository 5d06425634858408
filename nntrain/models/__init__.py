"""The task-independent part of a trained model: its state, its interface and its checkpoint."""
