"""Folding batch normalization into the preceding layer's weights, for inference."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nntrain.nn.layers.conv import Conv
from nntrain.nn.layers.dense import Dense
from nntrain.nn.layers.normalization import BatchNorm, compute_inference_gain
from nntrain.nn.layers.pooling import MaxPool
from nntrain.nn.network import Network, Node
from nntrain.utils.arrays import Array


class FusedWeights(NamedTuple):
    """Weights that give the network's outputs when the layers at `skipped_paths` are omitted."""

    weights: Array
    skipped_paths: set[str]


def fuse_batch_norm(network: Network, weights: Array) -> FusedWeights:
    """Fuse every batch norm that allows it. If none does, `weights` itself is returned."""
    if not any(isinstance(node.layer, BatchNorm) for node in network.nodes):
        return FusedWeights(weights, set())
    fused_weights = weights.copy()
    skipped_paths = set()

    def get_tensors(node: Node) -> dict[str, Array]:
        parameters = network.get_node_parameters(node)
        return {parameter.name: parameter.get_view(fused_weights) for parameter in parameters}

    branches = [branch for node in network.nodes for branch in node.branches.values()]
    for nodes in (network.stack, *branches):
        for linear_node, norm_node, has_max_pool in _find_candidates(nodes):
            linear = get_tensors(linear_node)
            norm = get_tensors(norm_node)
            gain = compute_inference_gain(norm)
            if has_max_pool and not gain.min() > 0:
                continue  # A negative gain would turn the maximum into a minimum.
            np.multiply(linear["weight"].T, gain, out=linear["weight"].T)
            linear["bias"][...] = (linear["bias"] - norm["running_mean"]) * gain + norm["bias"]
            skipped_paths.add(norm_node.path)
    return FusedWeights(fused_weights if skipped_paths else weights, skipped_paths)


def _find_candidates(nodes: Sequence[Node]) -> Iterator[tuple[Node, Node, bool]]:
    """Yield each linear layer with the batch norm after it, and whether a max-pool intervenes."""
    linear_node = None
    has_max_pool = False
    for node in nodes:
        if linear_node is not None and isinstance(node.layer, BatchNorm):
            yield linear_node, node, has_max_pool
        has_max_pool = isinstance(node.layer, MaxPool)
        if not has_max_pool:
            linear_node = node if isinstance(node.layer, Conv | Dense) else None
