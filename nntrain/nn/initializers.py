"""Random initialization of a network's weights."""

import math
from typing import Annotated, Any, Literal

from numpy.typing import DTypeLike

from nntrain.nn.layers.activations import Activation, Elu, Relu
from nntrain.nn.layers.conv import Conv
from nntrain.nn.layers.dense import Dense
from nntrain.nn.network import Network, Node, Parameter
from nntrain.utils.arrays import Array, allocate_aligned
from nntrain.utils.formatting import suggest_name
from nntrain.utils.rng import RandomStream, create_rng
from nntrain.utils.settings import CustomParser, JsonSchema, PositiveFloat, Settings

SCHEME_NAMES = ("auto", "glorot", "he")


class UniformInitializer(Settings):
    """Draws the weights and the biases of dense and convolution layers from ±`uniform`."""

    uniform: PositiveFloat


def _parse_initializer(value: Any) -> Any:
    if value == {"uniform": 0}:
        raise ValueError("all-zero weights keep all hidden units identical; try uniform: 0.12")
    if isinstance(value, dict | UniformInitializer):
        return UniformInitializer.model_validate(value)
    if value not in SCHEME_NAMES:
        choices = [*SCHEME_NAMES, "{uniform: 0.12}"]
        raise ValueError(f"{value!r} is not valid; {suggest_name(value, choices)}")
    return value


def _get_initializer_schema() -> JsonSchema:
    return {"anyOf": [{"enum": list(SCHEME_NAMES)}, UniformInitializer.model_json_schema()]}


# The config's `model.init`. `auto` is He initialization before ReLU and ELU, and otherwise Glorot.
Initializer = Annotated[
    Literal["auto", "glorot", "he"] | UniformInitializer,
    CustomParser(_parse_initializer, _get_initializer_schema),
]


def create_initial_weights(
    network: Network, initializer: Initializer, seed: int, dtype: DTypeLike
) -> Array:
    """Return a new flat parameter vector. Each tensor has its own random stream."""
    weights = allocate_aligned((network.size,), dtype)
    for index, parameter in enumerate(network.parameters):
        bound = _compute_uniform_bound(network, parameter, initializer)
        if bound is None:
            weights[parameter.span] = parameter.spec.initial_value
        else:
            # Drawing float32 for every dtype makes a float64 run start from the same values.
            rng = create_rng(seed, RandomStream.WEIGHTS, index)
            noise = rng.random(parameter.spec.shape, "float32")
            parameter.get_view(weights)[...] = (2 * noise - 1) * bound
    return weights


def _compute_uniform_bound(
    network: Network, parameter: Parameter, initializer: Initializer
) -> float | None:
    """Return the bound of a tensor's uniform distribution, or None if it starts as a constant."""
    layer = parameter.node.layer
    if isinstance(initializer, UniformInitializer):
        return initializer.uniform if isinstance(layer, Dense | Conv) else None
    if parameter.spec.role != "weight":
        return None
    shape = parameter.spec.shape
    fan_in = math.prod(shape[1:])
    fan_out = shape[0] * math.prod(shape[2:]) if isinstance(layer, Conv) else shape[0]
    if initializer == "he" or (initializer == "auto" and _feeds_rectifier(network, parameter.node)):
        return math.sqrt(6 / fan_in)
    return math.sqrt(6 / (fan_in + fan_out))


def _feeds_rectifier(network: Network, node: Node) -> bool:
    """Return whether ReLU or ELU follows a node before any other activation or linear layer."""
    for later_node in network.nodes[network.nodes.index(node) + 1 :]:
        if isinstance(later_node.layer, Activation | Dense | Conv):
            return isinstance(later_node.layer, Relu | Elu)
    return False
