"""The prediction path: from whatever a caller passes to a model, to preprocessed samples.

It applies the model's stored source options and preprocessor, and fits nothing.
"""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, Union, cast

import numpy as np
from pydantic import ValidationError

from nntrain.data.images.formats import list_pages
from nntrain.data.images.in_memory import (
    collect_images,
    get_file_name,
    is_image_list,
    is_in_memory_image,
    is_open_file,
)
from nntrain.data.labels import to_string_array
from nntrain.data.loading import iterate_samples
from nntrain.data.readers.image_file import ImageFileReader, read_image_files
from nntrain.data.readers.registry import get_reader_class, inherit_source_options, locate_source
from nntrain.data.sample_preprocessing import (
    check_value_range,
    create_read_options,
    preprocess_samples,
    reshape_samples,
)
from nntrain.data.samples import Samples
from nntrain.data.source import Source, is_labeled_pair, parse_source
from nntrain.data.source_opening import log_skipped_files, open_later_source
from nntrain.parallel.pool import WorkerPool
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.utils.arrays import Array, split_into_blocks
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_list

if TYPE_CHECKING:
    from PIL.Image import Image

InMemoryImage = Union["Image", bytes, IO[bytes]]
Input: TypeAlias = (
    str | os.PathLike[str] | Array | InMemoryImage | tuple[Any, Any] | Mapping[str, Any] | Source
)
Inputs: TypeAlias = Input | Sequence[Input]

# These bound the memory of prediction, however many inputs there are.
VALUES_PER_BLOCK = 2**24
LINES_PER_BLOCK = 256
IN_MEMORY_IMAGES_PER_SOURCE = 256


def to_source(value: Input, template: Source | None = None) -> Source:
    """Convert a path, a mapping or an array to a source with an absolute path.

    Args:
        value: The caller's input.
        template: The training source. A source of the same format inherits its read options.

    Raises:
        InputError: `value` is not a valid source.
    """
    try:
        source = locate_source(parse_source(dict(value) if isinstance(value, Mapping) else value))
    except ValidationError as error:
        messages = [f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()]
        raise InputError(f"the source's {'; '.join(messages)}") from None
    except ValueError as error:
        raise InputError(f"the data {error}") from None
    return source if template is None else inherit_source_options(source, template)


def iterate_preprocessed(
    inputs: Inputs,
    preprocessor: Preprocessor,
    template: Source,
    *,
    preferred_part: str | None = None,
    skip_unreadable: bool = False,
    pool: WorkerPool | None = None,
) -> Iterator[Samples]:
    """Yield the samples of `inputs` in order, in the network's shape, in blocks of bounded size.

    Args:
        inputs: One input or a sequence of them.
        preprocessor: The model's preprocessor.
        template: The model's training source.
        preferred_part: The part to read from a source that has it and names no other.
        skip_unreadable: Give an unreadable file a blank image and an entry in `errors`.
        pool: The workers that decode files.
    """
    if preprocessor.has_variable_width:
        block_size = LINES_PER_BLOCK
    else:
        block_size = max(1, VALUES_PER_BLOCK // math.prod(preprocessor.shape))
    sources = _iterate_sources(inputs, preprocessor, template)
    previous_source = None
    for source, samples in _read_sources(sources, preprocessor, preferred_part):
        if source is not previous_source:
            check_value_range(preprocessor, samples, source)
            previous_source = source
        if samples.labels is not None and source.rename:
            labels = to_string_array([source.rename.get(label, label) for label in samples.labels])
            samples = replace(samples, labels=labels)
        for block in split_into_blocks(len(samples), block_size):
            reshaped = reshape_samples(preprocessor, samples[block], source)
            yield preprocess_samples(
                preprocessor, reshaped, skip_unreadable=skip_unreadable, pool=pool
            )


def _list_inputs(inputs: Inputs) -> Iterable[Any]:
    """Distinguish a sequence of inputs from one input that is a sequence."""
    if isinstance(inputs, list) and inputs and isinstance(inputs[0], list | int | float):
        return [np.array(inputs)]
    is_single_input = (
        not isinstance(inputs, Sequence)
        or isinstance(inputs, str)
        or is_in_memory_image(inputs)
        or (isinstance(inputs, tuple) and is_labeled_pair(inputs))
    )
    if is_single_input and not is_image_list(inputs):
        return [inputs]
    return cast(Iterable[Any], inputs)


def _iterate_sources(
    inputs: Inputs, preprocessor: Preprocessor, template: Source
) -> Iterator[Source]:
    """Yield a source for each input. Consecutive in-memory images are combined."""
    items = (_replace_open_file(item) for item in _list_inputs(inputs))
    numbered_items = enumerate(items, start=1)
    for are_images, group in itertools.groupby(
        numbered_items, key=lambda numbered_item: is_in_memory_image(numbered_item[1])
    ):
        if are_images:
            yield from _combine_in_memory_images(group)
            continue
        for _, item in group:
            if isinstance(item, np.ndarray):
                item = _to_sample_array(item, preprocessor)
            if hasattr(item, "ndim") and len(item) == 0:
                continue
            if hasattr(item, "to_frame"):  # A pandas Series is one row of a table.
                item = item.to_frame().T
            yield to_source(item, template)


def _combine_in_memory_images(numbered_images: Iterator[tuple[int, Any]]) -> Iterator[Source]:
    for first_number, first_image in numbered_images:
        following = itertools.islice(numbered_images, IN_MEMORY_IMAGES_PER_SOURCE - 1)
        images = [first_image, *(image for _, image in following)]
        yield Source.model_validate({"x": collect_images(images, first_number)})


def _replace_open_file(item: Any) -> Any:
    """Return the path of an open file that is not an image, such as a table or an archive."""
    name = get_file_name(item) if is_open_file(item) else ""
    if name and Path(name).is_file() and not list_pages(name):
        return name
    return item


def _to_sample_array(x: Array, preprocessor: Preprocessor) -> Array:
    """Add the sample axis if it is missing, and remove an alpha channel that the model lacks."""
    if preprocessor.is_single_sample(x):
        x = x[None]
    is_rgba = x.shape[3:] == (4,) and x.dtype == np.uint8
    if not is_rgba or preprocessor.shape[2:] == (4,):
        return x
    # These import Pillow, which prediction on other arrays should not wait for.
    from PIL.Image import fromarray

    from nntrain.data.images.decoding import remove_transparency

    return np.array([np.asarray(remove_transparency(fromarray(image))) for image in x])


def _read_sources(
    sources: Iterable[Source], preprocessor: Preprocessor, preferred_part: str | None
) -> Iterator[tuple[Source, Samples]]:
    """Yield the blocks of each source. Consecutive image files form one block."""
    options = create_read_options(preprocessor, labeled=False)
    for reader_class, group in itertools.groupby(sources, key=get_reader_class):
        if reader_class is ImageFileReader:
            yield _read_image_sources(group)
            continue
        for source in group:
            opened = open_later_source(source, options, preferred_part)
            log_skipped_files(opened)
            for samples in iterate_samples(opened):
                yield source, samples


def _read_image_sources(sources: Iterable[Source]) -> tuple[Source, Samples]:
    paths = [source.path for source in sources]
    missing_paths = [path for path in paths if not Path(path).exists()]
    if missing_paths:
        raise InputError(f"{format_list(missing_paths)}: there is no such file")
    names = [path + page for path in paths for page in list_pages(path)]
    return Source(path=names[0]), read_image_files(names)
