"""The neural network engine: layers, losses, and their execution on NumPy arrays.

The names exported here are the public interface for custom layers and losses, which
docs/extending.md describes. Importing this package registers the built-in ones.
"""

from nntrain.nn import layers, losses
from nntrain.nn.layer import Layer, LayerContext, TensorSpec
from nntrain.nn.losses.embedding import EmbeddingLoss
from nntrain.nn.losses.loss import Loss, LossOutput

__all__ = [
    "EmbeddingLoss",
    "Layer",
    "LayerContext",
    "Loss",
    "LossOutput",
    "TensorSpec",
    "layers",
    "losses",
]
