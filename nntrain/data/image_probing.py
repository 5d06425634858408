"""Decoding of a few evenly spaced images, from which the preprocessor is fitted."""

from nntrain.data.samples import ImageFiles
from nntrain.preprocessing.fit_inputs import UINT8_RANGE, ImageProbe, probe_array, shrink_image
from nntrain.utils.arrays import Array, select_evenly_spaced

# Bounds the memory of the probed images: each is shrunk to the area of a square of this side.
MAX_DECODED_SIDE = 600
# The bit depth is this quantile of the files' depths, so that a stray file does not change it.
BIT_DEPTH_QUANTILE = 0.8


def probe_images(x: Array | ImageFiles, max_count: int, *, shrink: bool = True) -> ImageProbe:
    """Return up to `max_count` images, with their original shapes, value range and bit depth.

    Args:
        x: Image files, or an array `[samples, height, width, channels]`.
        max_count: The maximum number of images to return.
        shrink: Whether large images are reduced to the size that content detection uses.
    """
    if not isinstance(x, ImageFiles):
        return probe_array(x, max_count, shrink=shrink)
    # It imports Pillow, which commands that read only arrays should not wait for.
    from nntrain.data.images.decoding import decode_image, get_bit_depth

    names = x.names[select_evenly_spaced(len(x), max_count)]
    images = []
    shapes = []
    bit_depths = []
    for name in names:
        image = decode_image(name, x.open_file, None)
        shapes.append(image.shape)
        bit_depths.append(get_bit_depth(image))
        images.append(shrink_image(image, MAX_DECODED_SIDE))

    bit_depth = sorted(bit_depths)[int(BIT_DEPTH_QUANTILE * (len(bit_depths) - 1))]
    if max(bit_depths) > 8 or bit_depth != 8:
        # Decoded again, so that all images are converted to 8 bits from the same depth.
        decoded_images = (decode_image(name, x.open_file, bit_depth) for name in names)
        images = [shrink_image(image, MAX_DECODED_SIDE) for image in decoded_images]
    if shrink:
        images = [shrink_image(image) for image in images]
    return ImageProbe(images, shapes, value_range=UINT8_RANGE, bit_depth=bit_depth)
