"""Classification (`task: classify`): assigning one of the training classes to each sample."""
