"""Finding and downloading the pretrained weights of the named backbones."""

from collections.abc import Callable
from pathlib import Path

from nntrain.data.readers.catalog import get_dataset_directory
from nntrain.utils.errors import InputError

REPOSITORY_TEMPLATE = "timm/{name}.a1_in1k"
WEIGHTS_FILE = "model.safetensors"


def find_cached_backbone(name: str) -> Path | None:
    """Return the weights file from the dataset directory or Hugging Face's cache, if present."""
    local_path = get_dataset_directory(name) / WEIGHTS_FILE
    if local_path.exists():
        return local_path
    from huggingface_hub import try_to_load_from_cache  # Slow to import.

    cached_path = try_to_load_from_cache(REPOSITORY_TEMPLATE.format(name=name), WEIGHTS_FILE)
    return Path(cached_path) if isinstance(cached_path, str) else None


def fetch_backbone(name: str, note: Callable[[str], None]) -> Path:
    """Return the weights file of a named backbone, downloading it if it is not cached.

    Args:
        name: A key of `BACKBONE_BLOCKS`.
        note: Receives a message when a download starts.
    """
    cached_path = find_cached_backbone(name)
    if cached_path is not None:
        return cached_path
    from huggingface_hub import hf_hub_download  # Slow to import.

    repository = REPOSITORY_TEMPLATE.format(name=name)
    note(f"downloading {repository} from huggingface.co")
    try:
        return Path(hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # The HTTP client's exceptions have no common base class.
        raise InputError(
            f"the backbone {name} could not be downloaded ({type(error).__name__}). Save "
            f"https://huggingface.co/{repository}/resolve/main/{WEIGHTS_FILE} in "
            f"{get_dataset_directory(name)}, or set model.backbone to the path of that file. "
            "To train from scratch, remove model.backbone from the config"
        ) from None
