"""The built-in layers. Importing a layer's module here registers its name for configs."""

from nntrain.nn.layers import activations, conv, dense, dropout, normalization, pooling, residual

__all__ = ["activations", "conv", "dense", "dropout", "normalization", "pooling", "residual"]
