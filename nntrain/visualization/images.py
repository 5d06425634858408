"""Rendering of samples and weights as images."""

import numpy as np
from PIL import Image

from nntrain.nn.network import Network
from nntrain.preprocessing.resizing import to_display_pixels
from nntrain.utils.arrays import Array

# Maximum width of the weight image of a network whose inputs are not images.
MAX_RENDERED_FEATURES = 256


def render_sample(sample: Array, levels: tuple[float, float]) -> Image.Image:
    """Render a sample in color if it has three channels, and otherwise its first channel.

    Args:
        sample: `[height, width, channels]`.
        levels: The values that map to black and to white.
    """
    return Image.fromarray(to_display_pixels(sample, levels))


def render_line(pixels: Array, max_width: int) -> Image.Image:
    """Render a text line as dark on light.

    Args:
        pixels: uint8 with the background at 0, `[height, width]`.
        max_width: Columns beyond this width are cropped.
    """
    return Image.fromarray(255 - pixels[:, :max_width])


def render_first_layer(network: Network, weights: Array, max_units: int = 64) -> list[Image.Image]:
    """Render the weights of each unit of the first layer, with zero as middle gray.

    If the inputs are not images, the result is a single image with one row per unit.
    """
    weight_parameters = (
        parameter for parameter in network.parameters if parameter.spec.role == "weight"
    )
    parameter = next(weight_parameters, network.parameters[-1])
    units = parameter.get_stored_view(weights)[:max_units]
    if units.ndim != 4:
        units = np.atleast_2d(units)[None, None, :, :MAX_RENDERED_FEATURES]
    images = []
    for unit in np.moveaxis(units, 1, 3):
        max_magnitude = np.abs(unit).max()
        images.append(render_sample(unit, (-max_magnitude, max_magnitude)))
    return images
