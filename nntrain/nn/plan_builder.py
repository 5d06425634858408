"""Binding a network's layers to buffers, which records the operations of an execution plan."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from nntrain.nn import width_tiling
from nntrain.nn.layer import LayerContext, Operation
from nntrain.nn.layers.activations import Activation
from nntrain.nn.layers.conv import Conv
from nntrain.nn.layers.dense import Dense
from nntrain.nn.layers.pooling import MaxPool
from nntrain.nn.network import Network, Node
from nntrain.nn.shard import Shard
from nntrain.nn.window import Window
from nntrain.utils.arrays import Array, Shape, allocate_aligned, split_into_blocks
from nntrain.utils.rng import RandomStream, create_rng

# A strip of this many values stays in a core's L2 cache, together with what is computed from it.
VALUES_PER_STRIP = 2**16


class DeferredGradient(NamedTuple):
    """A weight gradient that the plan's caller must compute, as `output_gradient @ inputs.T`.

    Attributes:
        span: The weight's position in the flat vector.
        output_gradient: `[outputs, batch]`, gathered from all shards.
        inputs: `[inputs, batch]`, gathered from all shards.
    """

    span: slice
    output_gradient: Array
    inputs: Array


@dataclass(kw_only=True, eq=False)
class PlanBuilder:
    """The state that all layers of one plan share while they are bound.

    `ExecutionPlan` documents the fields that it passes in and the results that it exposes.
    """

    network: Network
    weights: Array
    gradient: Array
    shard: Shard
    training: bool
    batch_size: int
    planned_batch_size: int
    tile_count: int
    skipped_paths: Collection[str]
    # The plan's input, if the first layer reads it in place with the batch as the first axis.
    batch_first_input: Array | None
    get_rng_key: Callable[[], tuple[int, ...]]

    forward_operations: list[Operation] = field(default_factory=list)
    backward_groups: list[Sequence[Operation]] = field(default_factory=list)
    # The updates of derived buffers: for every change of the weights, and once for frozen weights.
    weight_updates: list[Operation] = field(default_factory=list)
    frozen_weight_updates: list[Operation] = field(default_factory=list)
    has_shared_updates: bool = False
    deferred_gradients: list[DeferredGradient] = field(default_factory=list)
    activation_patterns: list[Array] = field(default_factory=list)
    weighted_layer_inputs: list[Array] = field(default_factory=list)
    scratch_buffers: dict[str, Array] = field(default_factory=dict)
    # Backpropagation stops at the first layer that is trained.
    has_trained_layer: bool = False

    def bind_nodes(self, nodes: Sequence[Node], x: Array) -> Array:
        """Record a layer sequence on the input buffer `x`, and return its output buffer."""
        top_level_paths = {node.path for node in self.network.stack}
        active_nodes = [node for node in nodes if node.path not in self.skipped_paths]
        for node, *fused_nodes in _group_fused_nodes(_move_pools_forward(active_nodes)):
            has_weights = bool(node.branches) or isinstance(node.layer, Conv | Dense)
            if has_weights and node.path in top_level_paths:
                self.weighted_layer_inputs.append(x)
            x = _NodeContext(self, node, x, fused_nodes).bind_layer()
        return x

    def bind_tiled_nodes(self, nodes: Sequence[Node], x: Array) -> Array:
        """Like `bind_nodes`, but run the layers on this shard's width tiles of `x`."""
        local_tiles = self.shard.tiles or slice(None)
        input_tiles = width_tiling.view_as_tiles(x, self.tile_count)[..., local_tiles, :]
        tiled_input = allocate_aligned(input_tiles.shape, x.dtype)
        self.forward_operations.append(partial(np.copyto, tiled_input, input_tiles))
        # The tile axis and the batch axis merge into one larger batch.
        tiled_output = self.bind_nodes(nodes, tiled_input.reshape(*tiled_input.shape[:3], -1))

        height, channel_count, tile_width, _ = tiled_output.shape
        output_shape = (height, channel_count, tile_width * self.tile_count, self.batch_size)
        y = allocate_aligned(output_shape, x.dtype)
        output_tiles = width_tiling.view_as_tiles(y, self.tile_count)[..., local_tiles, :]
        tiled_output = tiled_output.reshape(output_tiles.shape)
        self.forward_operations.append(partial(np.copyto, output_tiles, tiled_output))
        self.backward_groups.append([partial(np.copyto, tiled_output, output_tiles)])
        return y


def _move_pools_forward(nodes: Sequence[Node]) -> list[Node]:
    """Swap a max-pool with an increasing activation before it, which then has fewer values."""
    order = list(nodes)
    for index in range(len(order) - 1):
        node, next_node = order[index : index + 2]
        is_increasing = isinstance(node.layer, Activation) and node.layer.increasing
        if is_increasing and isinstance(next_node.layer, MaxPool):
            order[index : index + 2] = [next_node, node]
    return order


def _group_fused_nodes(nodes: Sequence[Node]) -> list[list[Node]]:
    """Group each layer that writes strips with the following layers that can run on them."""
    groups: list[list[Node]] = []
    for node in nodes:
        if groups and groups[-1][0].layer.writes_strips and node.layer.get_row_stride():
            groups[-1].append(node)
        else:
            groups.append([node])
    return groups


class _NodeContext:
    """The implementation of `LayerContext`. Its `y` is the output of the last fused layer."""

    def __init__(
        self, builder: PlanBuilder, node: Node, x: Array, fused_nodes: Sequence[Node] = ()
    ) -> None:
        network = builder.network
        self._builder = builder
        self._node = node
        self._node_index = network.nodes.index(node)
        self._fused_nodes = fused_nodes
        self._input_shape = x.shape  # `add_halo` may replace `x` with a wider buffer.
        self.x = x
        self.shard = builder.shard
        self.planned_batch_size = builder.planned_batch_size
        self.frozen = network.is_frozen(node)
        self.needs_input_gradient = builder.has_trained_layer
        self.training = builder.training and (self.needs_input_gradient or not self.frozen)

        parameters = network.get_node_parameters(node)
        self._spans = {parameter.name: parameter.span for parameter in parameters}
        self.tensors = {
            parameter.name: parameter.get_view(builder.weights) for parameter in parameters
        }
        self.gradients = {}
        if parameters and self.training and not self.frozen:
            builder.has_trained_layer = True
            self.gradients = {
                parameter.name: parameter.get_view(builder.gradient) for parameter in parameters
            }

    def bind_layer(self) -> Array:
        self._node.layer.bind(cast(LayerContext, self))
        return self.y

    @cached_property
    def y(self) -> Array:
        # It is allocated on first use, because some layers assign their own buffer instead.
        if self._node.layer.in_place:
            return self.x
        return self.allocate_buffer(
            _infer_shape([self._node, *self._fused_nodes], self._input_shape)
        )

    def record(self, forward: Sequence[Operation] = (), backward: Sequence[Operation] = ()) -> None:
        self._builder.forward_operations += forward
        if self._builder.has_trained_layer:
            self._builder.backward_groups.append(backward)

    def allocate_buffer(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        buffer = allocate_aligned(shape, self.x.dtype if dtype is None else dtype)
        if buffer.dtype == bool:
            self._builder.activation_patterns.append(buffer)
        return buffer

    def get_scratch_buffer(self, name: str, shape: Shape) -> Array:
        buffers = self._builder.scratch_buffers
        size = math.prod(shape)
        if name not in buffers or buffers[name].size < size:
            buffers[name] = self.allocate_buffer((size,))
        return buffers[name][:size].reshape(shape)

    def derive_buffer(
        self, shape: Shape, item_count: int, create_update: Callable[[Array, slice], Operation]
    ) -> Array:
        builder = self._builder
        if math.prod(shape) >= self.shard.min_shared_weight_size:
            buffer = self.shard.allocate_shared(shape, self.x.dtype)
            update = create_update(buffer, self.shard.get_local_slice(item_count))
            builder.has_shared_updates = True
        else:
            buffer = self.allocate_buffer(shape)
            update = create_update(buffer, slice(0, item_count))
        if self.frozen and builder.training:
            builder.frozen_weight_updates.append(update)
        else:
            builder.weight_updates.append(update)
        return buffer

    def create_weight_gradient(self, output_gradient: Array, inputs: Array) -> list[Operation]:
        # The shards exchange whichever is smaller: their gradients, or the two factors.
        gradient_size = len(output_gradient) * len(inputs)
        factor_size = (len(output_gradient) + len(inputs)) * self.planned_batch_size
        if self.shard.count == 1 or gradient_size < factor_size:
            gradient = self.gradients["weight"].reshape(len(output_gradient), -1)
            return [partial(np.matmul, output_gradient, inputs.T, gradient)]
        all_output_gradients = self._allocate_gathered(output_gradient)
        all_inputs = self._allocate_gathered(inputs)
        deferred = DeferredGradient(self._spans["weight"], all_output_gradients, all_inputs)
        self._builder.deferred_gradients.append(deferred)
        return [
            partial(np.copyto, all_output_gradients[:, self.shard.rows], output_gradient),
            partial(np.copyto, all_inputs[:, self.shard.rows], inputs),
        ]

    def _allocate_gathered(self, matrix: Array) -> Array:
        """Allocate a shared matrix for all shards' columns, in the memory order of `matrix`."""
        sample_count = int(self.shard.sizes.sum())
        batch_first_input = self._builder.batch_first_input
        if batch_first_input is not None and np.may_share_memory(matrix, batch_first_input):
            return self.shard.allocate_shared((sample_count, len(matrix)), matrix.dtype).T
        return self.shard.allocate_shared((len(matrix), sample_count), matrix.dtype)

    def iterate_strips(
        self, row_multiple: int, full_output: Array | None = None
    ) -> Iterator[tuple[slice, Array]]:
        height, *row_shape = _infer_shape([self._node], self._input_shape)
        row_stride = math.prod(node.layer.get_row_stride() or 1 for node in self._fused_nodes)
        rows_per_unit = math.lcm(row_multiple, row_stride)
        units_per_strip = max(1, VALUES_PER_STRIP // (rows_per_unit * math.prod(row_shape)))
        strips = split_into_blocks(height, rows_per_unit * units_per_strip)
        if strips[-1].stop - strips[-1].start < row_stride:  # Too few rows to pool by themselves.
            strips[-2:] = [slice(strips[-2].start, height)]

        out_of_place_nodes = [node for node in self._fused_nodes if not node.layer.in_place]
        if full_output is not None and not out_of_place_nodes:
            self.y = full_output
        for rows in strips:
            output_rows = self.y[rows.start // row_stride : rows.stop // row_stride]
            if full_output is not None:
                strip = full_output[rows]
            elif out_of_place_nodes:
                strip = self.get_scratch_buffer("strip", (rows.stop - rows.start, *row_shape))
            else:
                strip = output_rows
            yield rows, strip

            # The layer has now recorded this strip, so the fused layers are recorded on it.
            for node in self._fused_nodes:
                context = _NodeContext(self._builder, node, strip)
                if out_of_place_nodes and node is out_of_place_nodes[-1]:
                    context.y = output_rows
                strip = context.bind_layer()

    def add_halo(self, horizontal: Window) -> Window:
        builder = self._builder
        if builder.tile_count == 1 or not horizontal.max_padding:
            return horizontal
        tiles = self.x
        height, channel_count, _, batch_size = self._input_shape
        # Both convolution algorithms copy what they need of `x`, so all layers share one buffer.
        padded_shape = (height, channel_count, horizontal.padded_size, batch_size)
        self.x = self.get_scratch_buffer("halo", padded_shape)
        forward, backward = width_tiling.create_halo_exchange(
            tiles, self.x, horizontal, builder.batch_size, self.shard
        )
        self.record(forward, backward if self.needs_input_gradient else [])
        return Window(horizontal.padded_size, horizontal.kernel_size, horizontal.stride)

    def bind_branch(self, name: str, x: Array) -> Array:
        return self._builder.bind_nodes(self._node.branches[name], x)

    def create_rng(self) -> "np.random.Generator":
        seed, *position = self._builder.get_rng_key()
        return create_rng(seed, RandomStream.DROPOUT, self._node_index, *position)


def _infer_shape(nodes: Sequence[Node], buffer_shape: Shape) -> Shape:
    """Return the shape of the buffer that results from running `nodes` on a buffer."""
    *shape, batch_size = buffer_shape
    activation_shape = tuple(shape)
    for node in nodes:
        activation_shape = node.layer.output_shape(activation_shape)
    return (*activation_shape, batch_size)
