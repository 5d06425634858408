"""Width tiling: running a fully convolutional network efficiently on a few very wide images.

The kernels are fastest on narrow images in a large batch, because the batch is the innermost
axis. A text line is the opposite: a batch of a few images, each hundreds of columns wide. So each
image is cut into `tile_count` tiles of equal width, and the tiles are stacked along the batch axis:

    [height, channels, width, batch] -> [height, channels, width / tile_count, tile_count * batch]

On the last axis, tile `t` of sample `s` is at `t * batch + s`, so a tile's neighbors are `batch`
entries away. A convolution needs a few columns beyond a tile's edges, which are called its halo.
Before each convolution, a halo exchange copies these columns from the neighboring tiles, and
fills them with zeros at the ends of the image. The convolution then runs without horizontal
padding, and its result is exactly that of the whole image. In the backward pass, the halo's
gradient is added to the tiles that the halo came from.

If one image's tiles are divided among several shards, the tiles at a shard's ends exchange their
halos through shared buffers, with a barrier in between.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nntrain.nn.kernels.copying import create_clear
from nntrain.nn.layer import Operation
from nntrain.nn.network import LayerShapeError, Network, Node
from nntrain.nn.shard import Shard
from nntrain.nn.window import Window
from nntrain.utils.arrays import Array

# The width of a tile at the network's output, which equals that of the widest Winograd tile.
OUTPUT_COLUMNS_PER_TILE = 6
# With fewer tiles, the larger batch does not repay the copying.
MIN_TILE_COUNT = 4


class ReceptiveField(NamedTuple):
    """The input columns that one output column depends on.

    Attributes:
        stride: Input columns per output column.
        context: Additional input columns on either side.
    """

    stride: int
    context: int


def compute_receptive_field(nodes: Sequence[Node]) -> ReceptiveField:
    """Return the horizontal receptive field of a layer sequence.

    Raises:
        LayerShapeError: If a layer's output columns are not a fixed fraction of its input columns.
    """
    stride = 1
    context = 0
    for node in nodes:
        is_image = len(node.input_shape) == 3
        window = node.layer.get_horizontal_window(node.input_shape) if is_image else None
        if window is None or not (node.branches or _preserves_columns(window)):
            raise LayerShapeError(
                node.path,
                f"{node.layer.name}: cannot be applied along a line; use convolutions with "
                "padding: same, pools, batch norm, dropout, activations and residual blocks",
            )
        node_field = ReceptiveField(window.stride, window.max_padding)
        if node.branches:
            branch_fields = [compute_receptive_field(branch) for branch in node.branches.values()]
            node_field = max(branch_fields, key=lambda branch_field: branch_field.context)
        context += stride * node_field.context
        stride *= node_field.stride
    return ReceptiveField(stride, context)


def _preserves_columns(window: Window) -> bool:
    return window.output_size * window.stride == window.input_size


def count_tiles(network: Network) -> int:
    """Return the number of width tiles per sample, which is 1 if the network cannot be tiled."""
    try:
        stride = compute_receptive_field(network.stack + network.loss_stack).stride
    except LayerShapeError:
        return 1
    width = network.sample_shape[1] if len(network.sample_shape) == 3 else 1
    tile_count, remainder = divmod(width, OUTPUT_COLUMNS_PER_TILE * stride)
    if remainder or tile_count < MIN_TILE_COUNT:
        return 1
    for node in network.nodes:
        window = node.layer.get_horizontal_window(node.input_shape)
        if window is None or not window.max_padding:
            continue
        # A halo comes only from the adjacent tiles, and only convolutions exchange one.
        halo_exceeds_tile = window.max_padding * tile_count > window.input_size
        if halo_exceeds_tile or not node.layer.writes_strips:
            return 1
    return tile_count


def view_as_tiles(images: Array, tile_count: int) -> Array:
    """View `[height, channels, width, batch]` as `[height, channels, tile width, tiles, batch]`."""
    height, channel_count, _, batch_size = images.shape
    split_shape = (height, channel_count, tile_count, -1, batch_size)
    return images.reshape(split_shape, copy=False).swapaxes(2, 3)


def create_halo_exchange(
    tiles: Array, padded: Array, window: Window, batch_size: int, shard: Shard
) -> tuple[list[Operation], list[Operation]]:
    """Return the forward operations that fill `padded` from `tiles`, and the backward operations.

    Args:
        tiles: `[height, channels, tile width, tiles * batch]`.
        padded: The same shape, but with room for the halo on both sides.
        window: The convolution's window on a tile; its padding is the width of the halo.
        batch_size: Number of samples, which is the distance between neighboring tiles.
        shard: The shard that `tiles` belongs to.
    """
    tile_width = tiles.shape[2]
    left_halo, interior, right_halo = np.split(
        padded, [window.padding_before, window.padding_before + tile_width], axis=2
    )
    # The columns that the left neighbor needs, and those that the right neighbor needs.
    left_edge = tiles[:, :, : window.padding_after]
    right_edge = tiles[:, :, tile_width - window.padding_before :]

    forward: list[Operation] = [partial(np.copyto, interior, tiles)]
    backward: list[Operation] = [partial(np.copyto, tiles, interior)]
    for halo, neighbor_edge, image_border in (
        (left_halo[..., batch_size:], right_edge[..., :-batch_size], left_halo[..., :batch_size]),
        (right_halo[..., :-batch_size], left_edge[..., batch_size:], right_halo[..., -batch_size:]),
    ):
        forward += [partial(np.copyto, halo, neighbor_edge), create_clear(image_border)]
        backward.append(partial(np.add, neighbor_edge, halo, neighbor_edge))

    if shard.tiles:
        # The shard has part of a single sample, so the last axis holds only tiles.
        edges = (left_edge[..., 0], right_edge[..., -1])
        halos = (left_halo[..., 0], right_halo[..., -1])
        forward += _exchange_between_shards(edges, halos, shard, accumulate=False)
        backward += _exchange_between_shards(halos, edges, shard, accumulate=True)
    return forward, backward


def _exchange_between_shards(
    sources: tuple[Array, Array], targets: tuple[Array, Array], shard: Shard, *, accumulate: bool
) -> list[Operation]:
    """Send the (left, right) `sources` to the adjacent shards, and receive into `targets`."""
    left_source, right_source = sources
    left_target, right_target = targets
    sends: list[Operation] = []
    receives: list[Operation] = []
    for source, target, sender in (
        (left_source, right_target, shard.index + 1),
        (right_source, left_target, shard.index - 1),
    ):
        mailboxes = shard.allocate_shared((shard.count, *source.shape), source.dtype)
        sends.append(partial(np.copyto, mailboxes[shard.index], source))
        if sender not in shard.group:
            continue  # This end of the shard is an end of the image.
        if accumulate:
            receives.append(partial(np.add, target, mailboxes[sender], target))
        else:
            receives.append(partial(np.copyto, target, mailboxes[sender]))
    return [*sends, partial(shard.wait_at_barrier, shard.group), *receives]
