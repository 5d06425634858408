"""The registry of preprocessor classes."""

from typing import Any

from nntrain.preprocessing.fit_inputs import Content
from nntrain.preprocessing.glyph import GlyphPreprocessor
from nntrain.preprocessing.line import LinePreprocessor
from nntrain.preprocessing.photo import PhotoPreprocessor
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.preprocessing.signature import SignaturePreprocessor
from nntrain.preprocessing.stored_record import PreprocessorRecord
from nntrain.preprocessing.table import TablePreprocessor

# By the value of `data.content`, which a table does not have.
PREPROCESSOR_CLASSES: dict[Content | None, type[Preprocessor]] = {
    None: TablePreprocessor,
    "photo": PhotoPreprocessor,
    "glyph": GlyphPreprocessor,
    "signature": SignaturePreprocessor,
    "line": LinePreprocessor,
}


def load_preprocessor(record: dict[str, Any]) -> Preprocessor:
    """Restore a preprocessor from the result of `to_dict`, or from a checkpoint of format 1.

    Raises:
        ValidationError: A key is unknown, or a value is invalid.
    """
    validated_record = PreprocessorRecord.model_validate(record)
    return PREPROCESSOR_CLASSES[validated_record.get_registry_key()].from_record(validated_record)
