"""The form in which checkpoints store a preprocessor.

All classes share one record with the same keys. A class fills in the fields that it has, and the
others keep their defaults. The defaults also stand in for the keys that format 1 lacks.
"""

from typing import Annotated

from pydantic import Field

from nntrain.preprocessing.fit_inputs import Content
from nntrain.preprocessing.glyph_style import GlyphStyle
from nntrain.preprocessing.line_format import LineFormat
from nntrain.preprocessing.normalization import Normalization, Scale
from nntrain.utils.settings import PositiveInt, Settings


class PreprocessorRecord(Settings):
    """The validated fields of any preprocessor and its `Normalization`, in stored order.

    The preprocessor classes document the fields. With both `style` and `line_format`, the record
    is that of a line preprocessor whose training lines are synthesized from characters.
    """

    shape: tuple[PositiveInt, ...]
    native_shape: Annotated[tuple[PositiveInt, ...] | None, Field(alias="native")] = None
    pads_width: Annotated[bool, Field(alias="widens")] = False
    columns: tuple[str, ...] | None = None
    style: GlyphStyle | None = None
    line_format: Annotated[LineFormat | None, Field(alias="lines")] = None
    value_range: Annotated[tuple[float, float], Field(alias="levels")] = (0, 255)
    bit_depth: Annotated[int, Field(alias="depth")] = 16
    centers: Annotated[tuple[float, ...], Field(alias="centres")] = ()
    widths: tuple[float, ...] = ()
    normalization_method: Annotated[Scale, Field(alias="scaling")] = "none"
    offset: tuple[float, ...] = (0,)
    gain: tuple[float, ...] = (1,)

    def get_registry_key(self) -> Content | None:
        """Return the key of the record's class in the registry, which the format does not store."""
        if len(self.shape) != 3:
            return None
        if self.line_format:
            return "line"
        if self.style is None:
            return "photo"
        return "signature" if self.style.canvas_width else "glyph"

    def get_normalization(self) -> Normalization:
        """Return the normalization that the record stores."""
        return Normalization(
            self.normalization_method, self.offset, self.gain, self.centers, self.widths
        )

    def with_normalization(self, normalization: Normalization) -> "PreprocessorRecord":
        """Return a copy that stores `normalization`."""
        return self.replace(
            normalization_method=normalization.method,
            offset=normalization.offset,
            gain=normalization.gain,
            centers=normalization.centers,
            widths=normalization.widths,
        )
