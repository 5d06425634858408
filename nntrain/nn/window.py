"""The geometry of a sliding window along one axis, and window sizes as a config gives them."""

from typing import Any, NamedTuple

from nntrain.utils.settings import CustomParser, JsonSchema

# One size for both axes, or (height, width).
Size2d = int | tuple[int, int]


class Window(NamedTuple):
    """A kernel that slides along one axis. A tap is one position within the kernel.

    Attributes:
        input_size: The length of the input, without padding.
        kernel_size: Number of taps.
        stride: The input distance between consecutive outputs.
        padding_before: Number of zeros before the input.
        padding_after: Number of zeros after the input.
    """

    input_size: int
    kernel_size: int = 1
    stride: int = 1
    padding_before: int = 0
    padding_after: int = 0

    @property
    def padded_size(self) -> int:
        """The length of the input with its padding."""
        return self.padding_before + self.input_size + self.padding_after

    @property
    def output_size(self) -> int:
        """Number of outputs."""
        return (self.padded_size - self.kernel_size) // self.stride + 1

    @property
    def max_padding(self) -> int:
        """The larger of the two paddings."""
        return max(self.padding_before, self.padding_after)

    def get_tap_slices(self, tap: int) -> tuple[slice, slice]:
        """Return the outputs for which a tap is not on padding, and the inputs that it reads."""
        first_output = max(0, -((tap - self.padding_before) // self.stride))
        last_output = (self.input_size - 1 + self.padding_before - tap) // self.stride
        output_count = max(0, min(self.output_size, last_output + 1) - first_output)
        first_input = first_output * self.stride + tap - self.padding_before
        return (
            slice(first_output, first_output + output_count),
            slice(first_input, first_input + output_count * self.stride, self.stride),
        )


def to_pair(size: Size2d) -> tuple[int, int]:
    """Return a size as (height, width)."""
    return (size, size) if isinstance(size, int) else size


def create_size_parser(minimum: int, *keywords: str) -> CustomParser:
    """Return the parser of a `Size2d` field, which may also be one of `keywords`."""

    def parse_size(value: Any) -> Any:
        if value in keywords:
            return value
        is_pair = isinstance(value, list | tuple) and len(value) == 2
        sizes = value if is_pair else [value]
        if not all(type(size) is int and size >= minimum for size in sizes):
            alternatives = "".join(f", or {keyword}" for keyword in keywords)
            raise ValueError(
                f"should be an integer of at least {minimum}, or [height, width]{alternatives}; "
                f"not {value!r}"
            )
        return tuple(value) if is_pair else value

    def get_schema() -> JsonSchema:
        integer = {"type": "integer", "minimum": minimum}
        pair = {"type": "array", "items": integer, "minItems": 2, "maxItems": 2}
        return {"anyOf": [integer, pair, *({"const": keyword} for keyword in keywords)]}

    return CustomParser(parse_size, get_schema)


def to_onnx_attributes(vertical: Window, horizontal: Window) -> dict[str, list[int]]:
    """Return the geometry attributes of an ONNX convolution or pooling node."""
    return {
        "kernel_shape": [vertical.kernel_size, horizontal.kernel_size],
        "strides": [vertical.stride, horizontal.stride],
        "pads": [
            vertical.padding_before,
            horizontal.padding_before,
            vertical.padding_after,
            horizontal.padding_after,
        ],
    }
