"""Application of a fitted preprocessor to `Samples`, for training and for prediction.

Preprocessors work on arrays. The functions here add what they do not know about: column names,
sources and image files.
"""

from dataclasses import replace

from nntrain.data.hashing import hash_samples
from nntrain.data.parallel_decoding import decode_images
from nntrain.data.readers.reader import ReadOptions
from nntrain.data.samples import ImageFiles, Samples, find_columns
from nntrain.data.source import Source
from nntrain.parallel.pool import WorkerPool
from nntrain.preprocessing.outlines import create_unmeasured_outlines
from nntrain.preprocessing.preprocessor import ImagePreprocessor, Preprocessor
from nntrain.utils.errors import InputError


def create_read_options(
    preprocessor: Preprocessor, *, labeled: bool, classes: tuple[str, ...] = ()
) -> ReadOptions:
    """Return the options for reading a source that `preprocessor` will be applied to."""
    return ReadOptions(
        labeled=labeled,
        columns=preprocessor.columns,
        sample_sizes=preprocessor.sample_sizes,
        classes=classes,
        labels_are_text=preprocessor.labels_are_text,
    )


def adapt_preprocessor(preprocessor: Preprocessor, samples: Samples) -> Preprocessor:
    """Return the preprocessor for labeled `samples`.

    A model that is trained on lines synthesized from characters has a separate preprocessor for
    images of single characters.
    """
    if preprocessor.labels_are_text and samples.are_characters:
        return preprocessor.adapt_to_characters()
    return preprocessor


def reorder_columns(samples: Samples, columns: tuple[str, ...] | None, source: Source) -> Samples:
    """Return a table's `columns`, in that order. Samples without column names are unchanged.

    Raises:
        InputError: One of `columns` is missing or repeated.
    """
    if not columns or not samples.columns or samples.columns == columns:
        return samples
    x = samples.get_array()[:, find_columns(samples.columns, columns, source)]
    return replace(samples, x=x, columns=columns)


def reshape_samples(preprocessor: Preprocessor, samples: Samples, source: Source) -> Samples:
    """Give samples the layout of the training data, without changing their values.

    Raises:
        InputError: The samples have the wrong number of features, pixels or channels.
    """
    samples = reorder_columns(samples, preprocessor.columns, source)
    if isinstance(samples.x, ImageFiles):
        if not isinstance(preprocessor, ImagePreprocessor):
            raise InputError(f"{source}: has images, not {preprocessor.shape[0]:,} features")
        return samples
    x = preprocessor.reshape_input(
        samples.x, origin=str(source), column_major=source.is_column_major
    )
    return replace(samples, x=x)


def check_value_range(preprocessor: Preprocessor, samples: Samples, source: Source) -> None:
    """Raise `InputError` if array samples are on a different scale from the training data."""
    x = reorder_columns(samples, preprocessor.columns, source).x
    if not isinstance(x, ImageFiles):
        preprocessor.check_value_range(x, str(source))


def preprocess_samples(
    preprocessor: Preprocessor,
    samples: Samples,
    *,
    compute_hashes: bool = False,
    skip_unreadable: bool = False,
    pool: WorkerPool | None = None,
) -> Samples:
    """Decode and transform samples to the network's input shape. They are not normalized yet.

    Args:
        preprocessor: The transform.
        samples: The result of `reshape_samples`.
        compute_hashes: Whether to set `hashes`. They are computed before the transform, because
            resizing rounds differently on different machines.
        skip_unreadable: Give an unreadable file a blank image and an entry in `errors`.
        pool: The workers that decode files. If None, a temporary pool is created.
    """
    if isinstance(samples.x, ImageFiles):
        assert isinstance(preprocessor, ImagePreprocessor)
        decoded = decode_images(
            preprocessor,
            samples.x,
            compute_hashes=compute_hashes,
            skip_unreadable=skip_unreadable,
            pool=pool,
        )
        hashes = decoded.hashes if compute_hashes else None
        return replace(
            samples, x=decoded.x, outlines=decoded.outlines, errors=decoded.errors, hashes=hashes
        )

    hashes = hash_samples(samples.x) if compute_hashes else None
    outlines = None
    if isinstance(preprocessor, ImagePreprocessor):
        outlines = create_unmeasured_outlines(len(samples))
    x = preprocessor.transform(samples.x, outlines)
    return replace(samples, x=x, outlines=outlines, hashes=hashes)
