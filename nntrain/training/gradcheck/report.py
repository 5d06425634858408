"""The result of a gradient check."""

from typing import Any, NamedTuple

from nntrain.models.metadata import TensorCheck
from nntrain.utils.errors import CheckError


class GradientReport(NamedTuple):
    """The result of a gradient check, with one entry per trainable tensor in layer order."""

    tensors: list[TensorCheck]

    @property
    def passed(self) -> bool:
        """Whether every tensor passed."""
        return all(tensor.passed for tensor in self.tensors)

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON-compatible values."""
        return {"passed": self.passed, "tensors": [tensor.to_dict() for tensor in self.tensors]}

    def raise_if_failed(self) -> None:
        """Raise a CheckError that lists the failed tensors, if there are any."""
        failures = [
            f"  {tensor.name}: numerical {tensor.numerical:.6g}, "
            f"analytical {tensor.analytical:.6g}, error {tensor.error:.1e}, "
            f"float32 error {tensor.float32_error:.1e}"
            for tensor in self.tensors
            if not tensor.passed
        ]
        if failures:
            raise CheckError(
                "the gradient check failed. Gradients propagate backward, so the bug is in the "
                "last layer listed, in a later layer, or in the loss:\n" + "\n".join(failures)
            )
