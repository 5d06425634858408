"""The parts of a training step that are the same in the PyTorch and JAX baselines."""

DISTANCE_EPSILON = 1e-4  # Keeps the gradient of the square root finite at distance 0.


def get_execution_order(layers):
    """Return layer indices in nntrain's order: max pooling precedes an increasing activation.

    The result is the same in either order, and the activation has fewer inputs after pooling.
    """
    order = list(range(len(layers)))
    for index in range(len(layers) - 1):
        is_increasing = getattr(layers[order[index]], "increasing", False)
        if is_increasing and layers[index + 1].name == "max_pool":
            order[index], order[index + 1] = order[index + 1], order[index]
    return order


def compute_contrastive_loss(array_module, embeddings, labels):
    """Return the loss with margin 1, pairing the first half of the batch with the second.

    Args:
        array_module: `torch` or `jax.numpy`.
        embeddings: `[batch, dimensions]`.
        labels: `[batch]`.
    """
    pair_count = len(labels) // 2
    squared_distances = ((embeddings[:pair_count] - embeddings[pair_count:]) ** 2).sum(1)
    distances = (squared_distances + DISTANCE_EPSILON) ** 0.5
    impostor_costs = (1 - distances).clip(0, None) ** 2
    is_genuine = labels[:pair_count] == labels[pair_count:]
    return array_module.where(is_genuine, squared_distances, impostor_costs).mean()
