"""Operations on stacks of equally sized images, whose first axis is the sample."""

from collections.abc import Callable

import numpy as np

from nntrain.utils.arrays import Array
from nntrain.utils.traceable import traceable


@traceable
def replace_selected(
    values: Array, mask: Array, compute_values: Callable[[Array], Array], *, in_place: bool = False
) -> Array:
    """Replace the samples that `mask` selects. If none of them changes, no copy is made.

    Args:
        values: `[samples, ...]`.
        mask: `[samples]`.
        compute_values: Maps the selected indices to their new values.
        in_place: Allow `values` to be overwritten, unless it is read-only.
    """
    indices = np.flatnonzero(mask)
    if not len(indices):
        return values
    new_values = compute_values(indices)
    if (new_values != values[indices]).any():
        needs_copy = not (in_place and values.flags.writeable)
        values = values.astype(np.result_type(values, new_values), copy=needs_copy)
        values[indices] = new_values
    return values


@traceable
def pad_to_width(images: Array, width: int) -> Array:
    """Pad `[samples, height, width, channels]` on both sides, if it is narrower than `width`.

    The fill color of each image is the median of its top and bottom rows.
    """
    padding_width = width - images.shape[2]
    if padding_width <= 0:
        return images
    edge_pixels = np.sort(np.concatenate([images[:, 0], images[:, -1]], axis=1), axis=1)
    fill_colors = edge_pixels[:, None, None, edge_pixels.shape[1] // 2]
    padding = np.broadcast_to(fill_colors, (*images.shape[:2], padding_width, images.shape[3]))
    left_width = padding_width // 2
    return np.concatenate([padding[:, :, :left_width], images, padding[:, :, left_width:]], axis=2)


@traceable
def extract_border_pixels(images: Array) -> Array:
    """Return the pixels on the four edges of each image, `[samples, 2 * (height + width), ...]`."""
    return np.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], axis=1)


@traceable
def compute_bounding_boxes(masks: Array) -> tuple[Array, Array]:
    """Find the bounding box of each mask in `[samples, height, width]`.

    Returns:
        The (top, left) and the (bottom, right) edges as fractions of the image size, each
        `[samples, 2]`. An empty mask gets the whole image.
    """
    projections = [np.asarray(masks.any(axis=axis)) for axis in (2, 1)]
    leading_margins = [mask.argmax(axis=1) / mask.shape[1] for mask in projections]
    trailing_margins = [mask[:, ::-1].argmax(axis=1) / mask.shape[1] for mask in projections]
    return np.column_stack(leading_margins), 1 - np.column_stack(trailing_margins)
