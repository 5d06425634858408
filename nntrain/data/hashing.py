"""Platform-independent 64-bit hashes that identify samples and names.

Checkpoints store these hashes, so their values are part of the checkpoint format.
"""

import functools
import hashlib
from collections.abc import Iterable

import numpy as np

from nntrain.utils.arrays import Array, split_into_blocks

# Bounds the temporary arrays, which take up to 8 bytes per value.
VALUES_PER_BLOCK = 2**18
# Longer rows use SHA-256, because the linear hash caches 2 bytes of multipliers per input byte.
MAX_LINEAR_HASH_BYTES = 2**16
# Distance from an integer within which `255 * value` counts as an 8-bit level.
LEVEL_TOLERANCE = 1e-3
# float32 represents every integer below this magnitude exactly.
FLOAT32_INTEGER_LIMIT = 2**24

SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15
SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # (shift, multiplier)
SPLITMIX_FINAL_SHIFT = 31


def hash_samples(x: Array) -> Array:
    """Hash each sample's values, independently of their storage format.

    An image has the same hash as uint8, as floats from 0 to 255, as floats from 0 to 1, and, if
    it is grayscale, with one channel or three.

    Args:
        x: `[samples, features]` or `[samples, height, width, channels]`.

    Returns:
        `[samples]`, uint64.
    """
    hashes = _hash_values(x)
    if x.ndim == 4 and x.shape[3] == 3:
        is_grayscale = _find_grayscale_images(x)
        if is_grayscale.any():
            hashes[is_grayscale] = _hash_values(x[..., :1])[is_grayscale]
    return hashes


def hash_names(names: Iterable[str]) -> Array:
    """Return a uint64 hash for each name."""
    encoded_names = (name.encode(errors="surrogatepass") for name in names)
    digests = b"".join(hashlib.sha256(name).digest()[:8] for name in encoded_names)
    return np.frombuffer(digests, "<u8")


def mix_hashes(hashes: Array, seed: int) -> Array:
    """Map hashes to pseudorandom uint64 sort keys with SplitMix64.

    A key depends only on its hash and on `seed`, so the order that the keys define is the same for
    every subset of the data and under every NumPy version.
    """
    keys = hashes.astype(np.uint64) + np.uint64((seed + 1) * SPLITMIX_INCREMENT % 2**64)
    for shift, multiplier in SPLITMIX_ROUNDS:
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(multiplier)
    return np.asarray(keys ^ (keys >> np.uint64(SPLITMIX_FINAL_SHIFT)))


def _find_grayscale_images(images: Array) -> Array:
    """Return a mask of the RGB images whose three channels are equal."""
    # The middle row rules out most color images, so few need the full comparison.
    middle_rows = images[:, images.shape[1] // 2]
    is_grayscale = np.asarray((middle_rows == middle_rows[..., :1]).all(axis=(1, 2)))
    for index in np.flatnonzero(is_grayscale):
        is_grayscale[index] = (images[index] == images[index, ..., :1]).all()
    return is_grayscale


def _hash_values(x: Array) -> Array:
    hashes = np.empty(len(x), np.uint64)
    sample_size = x[0].size
    for block in split_into_blocks(len(x), max(1, VALUES_PER_BLOCK // sample_size)):
        rows = x[block].reshape(-1, sample_size)
        if x.ndim > 2:
            rows = _rescale_unit_images(rows)
        hashes[block] = _hash_bytes(rows) if rows.dtype == np.uint8 else _hash_numbers(rows)
    return hashes


def _rescale_unit_images(rows: Array) -> Array:
    """Replace each flattened image that is an 8-bit image divided by 255 with that 8-bit image."""
    is_unit = (rows.max(axis=1) <= 1) & rows.any(axis=1)
    if not is_unit.any():
        return rows
    scaled = rows * np.float32(255)
    levels = np.rint(scaled)
    is_unit &= (np.abs(scaled - levels) < LEVEL_TOLERANCE).all(axis=1)
    is_unit &= rows.min(axis=1) >= 0
    return np.where(is_unit[:, None], levels, rows)


def _hash_numbers(rows: Array) -> Array:
    """Hash rows as uint8 where that is lossless, and as float64 otherwise."""
    byte_rows = rows.clip(0, 255).astype(np.uint8)
    fits_uint8 = (rows == byte_rows).all(axis=1)

    # Small values count to float32 precision. Large ones, such as timestamps, keep every digit.
    float_rows = rows[~fits_uint8]
    is_small = np.abs(float_rows) < FLOAT32_INTEGER_LIMIT
    float_rows = np.where(is_small, float_rows.astype(np.float32), float_rows).astype("<f8")
    float_rows += 0.0  # Turns -0.0 into 0.0.

    hashes = np.empty(len(rows), np.uint64)
    hashes[fits_uint8] = _hash_bytes(byte_rows[fits_uint8])
    hashes[~fits_uint8] = _hash_bytes(np.ascontiguousarray(float_rows).view(np.uint8))
    return hashes


def _hash_bytes(rows: Array) -> Array:
    """Hash each uint8 row as the dot product of its 32-bit words with fixed odd multipliers."""
    rows = np.ascontiguousarray(rows)
    byte_count = rows.shape[1]
    if byte_count > MAX_LINEAR_HASH_BYTES:
        digests = b"".join(hashlib.sha256(row.data).digest()[:8] for row in rows)
        return np.frombuffer(digests, "<u8")
    if byte_count % 4:
        rows = np.pad(rows, ((0, 0), (0, -byte_count % 4)))
    words = rows.view("<u4")
    return np.asarray(np.dot(words.astype(np.uint64), _get_multipliers(words.shape[1])))


@functools.cache
def _get_multipliers(word_count: int) -> Array:
    random_words = np.frombuffer(hashlib.shake_128(b"nntrain").digest(8 * word_count), "<u8")
    return np.asarray(random_words | np.uint64(1))
