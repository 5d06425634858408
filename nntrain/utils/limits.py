"""Upper bounds on inputs, so that a corrupt or malicious file cannot exhaust memory or time.

Each bound is far above what real data needs.
"""

from nntrain.utils import system
from nntrain.utils.errors import InputError

MAX_CONFIG_BYTES = 2**20
MAX_CONFIG_DEPTH = 20  # Levels of nesting.
MAX_CONFIG_VALUES = 100_000  # After YAML aliases have been expanded.
MAX_LAYERS = 200
MAX_IMAGE_PIXELS = 120_000_000
MAX_IMAGE_FILE_BYTES = 2**29
MAX_PAGES = 10_000  # Of a multi-page image file.
MAX_TEXT_BYTES = 2**16  # Of a transcription file.
MAX_LINE_COLUMNS = 2**16  # Width of a text line image, scaled to the network's input height.
MAX_TABLE_LINE_LENGTH = 2**24
MAX_HDF5_OBJECTS = 5_000
MAX_COMPRESSION_RATIO = 2_000  # Deflate cannot exceed 1,032.

# Allocations up to this size are assumed to fit, which saves importing psutil for small inputs.
UNCHECKED_ALLOCATION_BYTES = 2**28


def require_memory(byte_count: float, purpose: str, fix: str) -> None:
    """Check that an allocation can fit in memory before it is attempted.

    Args:
        byte_count: Size of the allocation.
        purpose: Subject of the error message, such as "training".
        fix: Last clause of the error message, such as "reduce train.batch_size".

    Raises:
        InputError: If `byte_count` exceeds the usable memory.
    """
    if byte_count <= UNCHECKED_ALLOCATION_BYTES:
        return
    usable_bytes = system.get_usable_memory()
    if byte_count > usable_bytes:
        raise InputError(
            f"{purpose} needs about {byte_count / 1e9:,.1f} GB of memory, "
            f"but only {usable_bytes / 1e9:,.1f} GB is usable; {fix}"
        )
