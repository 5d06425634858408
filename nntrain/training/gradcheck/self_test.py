"""The gradient check on small networks that together cover every registered layer and loss.

The cases are generated from the registries, so they include the layers and losses of plugins.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pydantic import ValidationError

from nntrain.data.batches import Batch
from nntrain.nn.initializers import create_initial_weights
from nntrain.nn.layer import Layer
from nntrain.nn.losses.classification import ClassificationLoss, SoftmaxLoss
from nntrain.nn.losses.cosface import CosFaceLoss, WriterTargets
from nntrain.nn.losses.ctc import CtcTargets, LineSpan
from nntrain.nn.losses.embedding import LabelTargets, PairLoss, PairTargets
from nntrain.nn.losses.loss import Loss
from nntrain.nn.network import LayerShapeError, Network
from nntrain.training.gradcheck.finite_differences import check_gradients
from nntrain.training.gradcheck.report import GradientReport
from nntrain.training.objective import OptimizationProblem
from nntrain.utils.arrays import Array, Shape
from nntrain.utils.errors import InputError
from nntrain.utils.plugins import load_installed_plugins
from nntrain.utils.rng import RandomStream, create_rng

BATCH_SIZE = 8
CLASS_COUNT = 3
SHARD_COUNT = 2
PLANNED_SHARD_SIZE = 64  # Large enough that the wide convolution uses Winograd's algorithm.
IMAGE_SHAPE = (8, 9, 2)
LINE_SHAPE = (2, 48, 1)  # Wide enough for width tiling.
BACKGROUND_FRACTION = 0.3  # Inputs that are exactly 0, like the background of a real image.
CLASS_SIZES = (9, 10, 11)  # Unequal, so that a balanced loss has a nonzero prior.
L2_COEFFICIENT = 0.5

_INPUT_CONV = {"conv": {"filters": 2, "kernel": 2}}
_WIDE_CONV = {"conv": {"filters": 24, "kernel": 3, "padding": "same"}}
_LINE_CONV = {"conv": {"filters": CLASS_COUNT, "kernel": 3, "padding": "same"}}
_INPUT_DENSE = {"dense": 5}
_OUTPUT_DENSE = {"dense": CLASS_COUNT}
_DENSE_LAYERS = [_INPUT_DENSE, "tanh", _OUTPUT_DENSE]
_LINE_LAYERS = [_LINE_CONV, {"max_pool": [2, 1]}, "batch_norm", "tanh", _LINE_CONV]

_Component = TypeVar("_Component", Layer, Loss)


class _Case(NamedTuple):
    """One network to check, and the targets of its batch."""

    name: str
    network: Network
    loss: Loss
    targets: Any


def run_self_test(*, every_weight: bool = False) -> GradientReport:
    """Check the gradients of every registered layer and loss on random data.

    Args:
        every_weight: Check each weight separately, instead of one random direction per tensor.

    Returns:
        A report whose tensor names start with the name of their case, such as "relu: ".

    Raises:
        InputError: If a plugin's layer or loss has a required option that its `example` lacks.
    """
    load_installed_plugins()
    tensors = []
    for case in [*_iter_layer_cases(), *_iter_loss_cases()]:
        for tensor in _check_case(case, every_weight=every_weight).tensors:
            tensors.append(tensor.replace(name=f"{case.name}: {tensor.name}"))
    return GradientReport(tensors)


def _iter_layer_cases() -> Iterator[_Case]:
    """Yield each layer between two trainable ones, so that its input gradient is checked too."""
    loss = SoftmaxLoss(label_smoothing=0.1)
    for name, layer_class in Layer.get_registry().items():
        layer = _parse_example(Layer, name, {name: layer_class.example})
        try:
            network = _create_network([_INPUT_CONV, layer, _OUTPUT_DENSE], loss)
        except LayerShapeError:  # The layer does not accept images.
            network = _create_network([_INPUT_DENSE, layer, _OUTPUT_DENSE], loss)
        yield _Case(name, network, loss, _create_labels())
    network = _create_network([_WIDE_CONV, _WIDE_CONV, {"avg_pool": 4}, _OUTPUT_DENSE], loss)
    yield _Case("conv, Winograd", network, loss, _create_labels())


def _iter_loss_cases() -> Iterator[_Case]:
    """Yield each loss with each type of targets that it accepts."""
    labels = _create_labels()
    for name, loss_class in Loss.get_registry().items():
        entry = {"name": name, "l2": L2_COEFFICIENT, **loss_class.example}
        if issubclass(loss_class, ClassificationLoss):
            entry["balanced"] = True
        loss = _parse_example(Loss, name, entry)
        case_name = f"{name} loss"
        if loss.target_kind == "sequences":
            network = _create_network(_LINE_LAYERS, loss, LINE_SHAPE)
            yield _Case(case_name, network, loss, _create_sequence_targets())
            continue

        network = _create_network(_DENSE_LAYERS, loss)
        takes_labels = loss.target_kind == "classes" or isinstance(loss, CosFaceLoss)
        yield _Case(case_name, network, loss, labels if takes_labels else LabelTargets(labels))
        if isinstance(loss, PairLoss):
            is_genuine = labels[: BATCH_SIZE // 2] == 0
            yield _Case(f"{case_name}, halves", network, loss, PairTargets(is_genuine))
        if isinstance(loss, CosFaceLoss):
            forgery_loss = loss.replace(forgeries=2)
            network = _create_network(_DENSE_LAYERS, forgery_loss)
            # The last class holds forgeries of the first.
            targets = WriterTargets(labels, labels % 2, CLASS_COUNT)
            yield _Case(f"{case_name}, forgeries", network, forgery_loss, targets)


def _parse_example(family: type[_Component], name: str, entry: dict[str, Any]) -> _Component:
    try:
        return family.parse(entry)
    except ValidationError as error:
        first_error = error.errors()[0]
        option = ".".join(map(str, first_error["loc"]))
        raise InputError(
            f"cannot create the {family.__name__.lower()} '{name}' for the gradient check "
            f"({option}: {first_error['msg']}); set its class attribute `example` to a dict of "
            "valid options, or check a config that uses it"
        ) from None


def _create_network(entries: list[Any], loss: Loss, sample_shape: Shape = IMAGE_SHAPE) -> Network:
    layers = [Layer.parse(entry) for entry in entries]
    return Network(layers, sample_shape, loss_layers=loss.create_layers(np.array(CLASS_SIZES)))


def _create_labels() -> Array:
    return np.arange(BATCH_SIZE) % CLASS_COUNT


def _create_sequence_targets() -> CtcTargets:
    """Pack two lines into each sample. The texts include an empty one and a repeated label."""
    texts = [np.array(text, int) for text in ([1, 1], [], [2, 1, 2], [2])]
    lines: list[LineSpan] = []
    for sample_index in range(BATCH_SIZE):
        for columns in (slice(0, 20), slice(20, None)):
            lines.append(LineSpan(sample_index, columns, texts[len(lines) % len(texts)]))
    return CtcTargets(CLASS_COUNT, lines)


def _check_case(case: _Case, *, every_weight: bool) -> GradientReport:
    def create_batch(attempt: int, dtype: str) -> Batch:
        rng = create_rng(0, RandomStream.ORDER, attempt)
        x = rng.random((BATCH_SIZE, *case.network.sample_shape), np.float32)
        x[x < BACKGROUND_FRACTION] = 0
        return Batch(attempt, lambda rows, out: np.copyto(out, x[rows]), case.targets)

    problem = OptimizationProblem(
        case.network, case.loss, sample_count=BATCH_SIZE, seed=0, shard_size=PLANNED_SHARD_SIZE
    )
    return check_gradients(
        problem,
        create_initial_weights(case.network, "auto", seed=0, dtype=np.float64),
        create_batch,
        batch_size=BATCH_SIZE,
        shard_count=SHARD_COUNT,
        every_weight=every_weight,
    )
