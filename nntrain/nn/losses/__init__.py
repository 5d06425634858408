"""The built-in losses. Importing a loss's module here registers its name for configs."""

from nntrain.nn.losses import classification, cosface, ctc, embedding

__all__ = ["classification", "cosface", "ctc", "embedding"]
