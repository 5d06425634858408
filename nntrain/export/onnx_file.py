"""Writing a model as an ONNX file. docs/export.md describes its inputs, outputs and metadata."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import nntrain.preprocessing.symbolic  # noqa: F401  (It registers the tracer's overrides.)
from nntrain.models.model import AnyModel
from nntrain.nn.onnx_graph import FLOAT, OnnxGraph
from nntrain.preprocessing.preprocessor import ImagePreprocessor
from nntrain.tasks.definition import get_task
from nntrain.tasks.exporter import Exporter
from nntrain.utils.errors import InputError, MissingExtraError
from nntrain.utils.files import open_atomic

try:
    from nntrain.export import parity
    from nntrain.export.serialization import build_model_proto, create_value_info
except ImportError:
    raise MissingExtraError("onnx") from None

IMAGE_INPUT_SHAPE = ("height", "width", 3)


@dataclass(frozen=True, kw_only=True)
class ExportResult:
    """Description of an exported file.

    Attributes:
        path: The file.
        input_shape: The shape of the graph's input; a string names an axis of variable length.
        input_description: What the input's values must be.
        output_name: The name of the graph's output.
        difference: The largest relative difference from the checkpoint on random samples.
        agreeing_image_count: For a graph of raw images: how many of the test images agree.
        checked_image_count: The number of those test images.
    """

    path: Path
    input_shape: tuple[int | str, ...]
    input_description: str
    output_name: str
    difference: float
    agreeing_image_count: int | None = None
    checked_image_count: int = parity.TEST_IMAGE_COUNT

    def to_dict(self) -> dict[str, Any]:
        """Return the result as `export --json` prints it."""
        record: dict[str, Any] = {
            "output": str(self.path),
            "input": list(self.input_shape),
            "look": self.input_description,
            "outputs": self.output_name,
            "difference": self.difference,
        }
        if self.agreeing_image_count is not None:
            record["pictures"] = {
                "checked": self.checked_image_count,
                "agreeing": self.agreeing_image_count,
            }
        return record


def export_onnx(model: AnyModel, path: Path, *, from_images: bool = False) -> ExportResult:
    """Write a model as ONNX, but only if ONNX Runtime reproduces its outputs.

    Args:
        model: The model.
        path: The file to write.
        from_images: Include the preprocessing, so that the input is one raw image.

    Raises:
        InputError: If the model cannot be exported in this form.
        CheckError: If the parity check fails.
    """
    exporter = get_task(model.head.task_name).exporter
    image_preprocessor = _require_image_preprocessor(model) if from_images else None
    serialized_graph = _serialize_graph(model, exporter, from_images=False)
    difference = parity.check_sample_parity(model, exporter, serialized_graph)
    input_description = model.preprocessor.describe_input()
    agreeing_image_count = None
    if image_preprocessor is not None:
        serialized_graph = _serialize_graph(model, exporter, from_images=True)
        agreeing_image_count = parity.check_image_parity(
            model, image_preprocessor, exporter, serialized_graph
        )
        input_description = "one upright RGB image of any size, as uint8"
    with open_atomic(path) as file:
        file.write(serialized_graph)
    return ExportResult(
        path=path,
        input_shape=_get_input_shape(model, from_images=from_images),
        input_description=input_description,
        output_name=exporter.describe_output(model, from_images=from_images).name,
        difference=difference,
        agreeing_image_count=agreeing_image_count,
    )


def _require_image_preprocessor(model: AnyModel) -> ImagePreprocessor:
    preprocessor = model.preprocessor
    if not isinstance(preprocessor, ImagePreprocessor) or preprocessor.input_shape[2] not in (1, 3):
        raise InputError("--pictures needs a model of grayscale or RGB images; remove the option")
    return preprocessor


def _get_input_shape(model: AnyModel, *, from_images: bool) -> tuple[int | str, ...]:
    return IMAGE_INPUT_SHAPE if from_images else ("batch", *model.preprocessor.onnx_input_shape)


def _serialize_graph(model: AnyModel, exporter: Exporter, *, from_images: bool) -> bytes:
    graph = OnnxGraph()
    if from_images:
        graph.apply("Cast", to=FLOAT)
        exporter.add_image_nodes(graph, model)
    else:
        exporter.add_model_nodes(graph, model)

    output = exporter.describe_output(model, from_images=from_images)
    metadata = output.metadata | {
        "task": model.head.task_name,
        "input": "picture" if from_images else "samples",
        # This describes the preprocessing that is left to the caller.
        "preparation": {} if from_images else model.preprocessor.get_export_metadata(),
    }
    encoded_metadata = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in metadata.items()
    }
    input_dtype = np.uint8 if from_images else np.float32
    input_info = create_value_info(
        "input", input_dtype, _get_input_shape(model, from_images=from_images)
    )
    batch_axis = 1 if from_images else "batch"
    output_info = create_value_info(output.name, np.float32, (batch_axis, *output.shape))
    model_proto = build_model_proto(graph, input_info, output_info, encoded_metadata)
    return bytes(model_proto.SerializeToString())
