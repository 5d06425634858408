"""The base class of layers, and the interface through which a layer records its computation.

A layer does not compute anything when it is bound. It records operations on fixed buffers, and
each step then runs those operations without any allocation or dispatch.

Activations have the batch as their last axis: `[features, batch]`, or for images
`[height, channels, width, batch]`. A band of rows is then contiguous, and a shift along the width
moves long contiguous runs. A `shape` argument is such a shape without the batch axis.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike
from pydantic import ValidationError
from typing_extensions import override

from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.nn.shard import Shard
from nntrain.nn.window import Window
from nntrain.utils.arrays import Array, Shape
from nntrain.utils.errors import InputError
from nntrain.utils.settings import JsonSchema, NamedSettings, Settings, create_validation_error

# A function without arguments that reads and writes fixed buffers. Its result is ignored.
Operation = Callable[[], object]


@dataclass(frozen=True)
class TensorSpec:
    """The declaration of one of a layer's tensors.

    Attributes:
        shape: The tensor's shape; for a weight, `(outputs, *inputs)`.
        role: A `weight` is initialized randomly and is subject to the L2 penalty. A `bias` is
            trained without that penalty. A `statistic` is a running average, and is not trained.
        initial_value: The starting value of a tensor that is not initialized randomly.
        stored_axes: A permutation to PyTorch's axis order. If it is given, checkpoints store the
            tensor permuted and flattened to two axes.
    """

    shape: Shape
    role: Literal["weight", "bias", "statistic"]
    initial_value: float = 0
    stored_axes: Shape | None = None


class LayerContext(Protocol):
    """The buffers of one layer in one execution plan.

    Forward operations read `x` and write `y`. Gradients overwrite the activations: backward
    operations find the output's gradient in `y`, and leave the input's gradient in `x`.

    Attributes:
        x: The input buffer.
        y: The output buffer; for an `in_place` layer, `x` itself.
        tensors: Views of the layer's tensors, by name.
        gradients: The buffers for their gradients, which backward operations overwrite; for a
            statistic, the buffer for this batch's value. Empty if the layer is not being trained.
        shard: The part of the batch that this plan processes.
        planned_batch_size: The length of the last axis to choose algorithms for. The gradient
            check uses a smaller batch but the same value, so that it checks the same algorithms.
        training: Whether backward operations will run.
        frozen: Whether the layer's tensors, including its statistics, must not change.
        needs_input_gradient: Whether any earlier layer is being trained.
    """

    x: Array
    y: Array
    tensors: dict[str, Array]
    gradients: dict[str, Array]
    shard: Shard
    planned_batch_size: int
    training: bool
    frozen: bool
    needs_input_gradient: bool

    def record(self, forward: Sequence[Operation] = (), backward: Sequence[Operation] = ()) -> None:
        """Append operations to the plan.

        Each list runs in order. The backward lists of successive calls run in reverse order.
        """

    def allocate_buffer(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        """Return a private zero-filled buffer, by default of the dtype of `x`.

        A boolean buffer is taken for an activation pattern, such as ReLU's mask. The gradient
        check compares those to avoid non-differentiable points.
        """

    def get_scratch_buffer(self, name: str, shape: Shape) -> Array:
        """Return temporary memory that all layers share by name, so that it stays in cache."""

    def derive_buffer(
        self, shape: Shape, item_count: int, create_update: Callable[[Array, slice], Operation]
    ) -> Array:
        """Return a buffer that depends only on the tensors, and is updated whenever they change.

        Args:
            shape: The buffer's shape.
            item_count: Number of independent parts, among which the shards divide the update.
            create_update: Given the buffer and a slice of its parts, returns their update.
        """

    def create_weight_gradient(self, output_gradient: Array, inputs: Array) -> list[Operation]:
        """Return backward operations that set the gradient of `weight` to a matrix product.

        The product is `output_gradient @ inputs.T`. It may be deferred and computed once for all
        shards.
        """

    def iterate_strips(
        self, row_multiple: int, full_output: Array | None = None
    ) -> Iterator[tuple[slice, Array]]:
        """Yield bands of output rows, each with the buffer to write it to instead of `y`.

        The activations and pools that follow the layer run on each strip while it is in cache.

        Args:
            row_multiple: Every strip but the last has a multiple of this many rows.
            full_output: If given, the strips are slices of this buffer. Otherwise they may share
                one scratch buffer.
        """

    def add_halo(self, horizontal: Window) -> Window:
        """Extend `x` with neighboring tiles' columns if the width is tiled.

        A layer with horizontal padding calls this before it uses `x`, and binds with the window
        that is returned.
        """

    def bind_branch(self, name: str, x: Array) -> Array:
        """Record one of the layer's `branches` on `x`, which it may overwrite."""

    def create_rng(self) -> "np.random.Generator":
        """Return this layer's random generator for the current step, from within an operation."""


class Layer(NamedSettings):
    """A layer, which is also its config entry: `relu`, `dense: 500` or `conv: {filters: 20, ...}`.

    A subclass declares its options as pydantic fields, and is registered by its `name`.

    Attributes:
        example: The options with which `nntrain gradcheck` tests the layer, if any are required.
        in_place: Whether `y` is the same buffer as `x`.
        writes_strips: Whether `bind` uses `iterate_strips` and `add_halo`.
    """

    example: ClassVar[Any] = None
    in_place: ClassVar[bool] = False
    writes_strips: ClassVar[bool] = False

    def output_shape(self, shape: Shape) -> Shape:
        """Return the output shape for an input shape, or raise `ValueError` with a fix."""
        return shape

    def tensors(self, shape: Shape) -> dict[str, TensorSpec]:
        """Declare the layer's tensors for an input shape, by name."""
        return {}

    def branches(self) -> dict[str, Sequence["Layer"]]:
        """Return the nested layer sequences, which all take this layer's input, by name."""
        return {}

    def get_horizontal_window(self, shape: Shape) -> Window | None:
        """Return the input columns that one output column depends on, or None for all of them."""
        return None

    def get_row_stride(self) -> int | None:
        """Return the input rows per output row, if the layer can run on a strip of rows alone."""
        return None

    def bind(self, context: LayerContext) -> None:
        """Record the layer's forward and backward operations."""
        raise NotImplementedError

    def export(self, graph: OnnxGraph, shape: Shape, inputs: list[str]) -> None:
        """Add the layer's ONNX nodes, which continue from `graph.current`.

        Args:
            graph: The graph.
            shape: The input shape.
            inputs: The value names of the layer's tensors, followed by its branches' outputs.
        """
        raise InputError(f"the layer {self.name} has no ONNX mapping; implement its export method")

    @override
    @classmethod
    def parse(cls, entry: Any) -> Self:
        if not isinstance(entry, dict):
            return super().parse(entry)
        if len(entry) != 1:
            raise ValueError(
                "a layer has one name, with its options below it: conv: {filters: 20, kernel: 5}"
            )
        [(name, options)] = entry.items()
        layer_class = cls.lookup_class(name)
        if options is None:
            options = {}
        elif not isinstance(options, dict):  # A bare value is the first option.
            options = {next(iter(layer_class.model_fields), "value"): options}
        try:
            return layer_class.model_validate(options)
        except ValidationError as error:
            problems = [((name, *details["loc"]), details["msg"]) for details in error.errors()]
            raise create_validation_error(*problems) from None

    @override
    @classmethod
    def get_entry_schema(cls) -> JsonSchema:
        bare_names = []
        option_schemas = {}
        for name, layer_class in cls.get_registry().items():
            schema = layer_class.model_json_schema()
            first_option_schemas = list(schema["properties"].values())[:1]
            option_schemas[name] = {"anyOf": [schema, *first_option_schemas]}
            if "required" not in schema:
                bare_names.append(name)
        mapping_schema = {
            "type": "object",
            "properties": option_schemas,
            "additionalProperties": False,
            "maxProperties": 1,
        }
        return {"anyOf": [{"enum": bare_names}, mapping_schema]}

    @override
    def to_config(self) -> Any:
        options = Settings.to_dict(self)
        if not options:
            return self.name
        _, *other_fields = type(self).model_fields.items()
        has_only_first_option = all(
            getattr(self, name) == field.default for name, field in other_fields
        )
        return {self.name: next(iter(options.values())) if has_only_first_option else options}


def list_nested_layers(layers: Sequence[Layer]) -> list[Layer]:
    """Return the layers, followed by all layers that are nested in them."""
    nested_layers = list(layers)
    for layer in layers:
        for branch in layer.branches().values():
            nested_layers += list_nested_layers(branch)
    return nested_layers


def require_image_shape(shape: Shape) -> tuple[int, int, int]:
    """Return an activation's (height, channels, width), or raise `ValueError` if it is a vector."""
    if len(shape) != 3:
        raise ValueError(
            f"needs an image, but its input is a vector of {shape[0]} features; "
            "put it before any dense layer, and give a table of pixels a shape"
        )
    height, channel_count, width = shape
    return height, channel_count, width


def swap_channel_axis(shape: Shape) -> Shape:
    """Convert between a sample's (height, width, channels) and an activation's axis order."""
    return (shape[0], shape[2], shape[1]) if len(shape) == 3 else shape
