"""Loading labeled data for a trained model: a new source, or one of the run's own splits."""

from typing import Any, NamedTuple

from nntrain.data.data_section import HELD_OUT_SPLITS
from nntrain.data.datasets import Dataset
from nntrain.data.loading import read_samples
from nntrain.data.sample_preprocessing import check_value_range, create_read_options
from nntrain.data.source import Source
from nntrain.data.source_opening import log_skipped_files, open_later_source
from nntrain.models.state import ModelState
from nntrain.utils.errors import InputError


class LabeledData(NamedTuple):
    """A dataset that is preprocessed for one model.

    Attributes:
        name: The split's name, or the source's path.
        source: The source that contains the samples, with all of its options resolved.
        dataset: The samples. `dataset.seen` marks those that the model was trained on.
    """

    name: str
    source: Source
    dataset: Dataset


def load_labeled_source(
    model: ModelState[Any], source: Source, preferred_part: str | None = None
) -> LabeledData:
    """Read a labeled source and preprocess it for `model`.

    Args:
        model: The model.
        source: The source to read.
        preferred_part: The part to read if the source has parts and names none.
    """
    read_options = create_read_options(model.preprocessor, labeled=True, classes=model.classes)
    opened = open_later_source(source, read_options, preferred_part)
    log_skipped_files(opened)
    samples = read_samples(opened)
    check_value_range(model.preprocessor, samples, source)
    dataset = model.manifest.build_dataset(samples, opened.source, model.preprocessor)
    return LabeledData(str(opened.source), opened.source, dataset)


def load_held_out_split(model: ModelState[Any], split_name: str | None = None) -> LabeledData:
    """Reload exactly the samples of one of the run's held-out splits.

    Args:
        model: The model.
        split_name: `validation` or `test`. By default, the test split if the run has one.

    Raises:
        InputError: If the run has no such split, or its samples have moved or changed.
    """
    sources = model.manifest.sources
    candidates = [split_name] if split_name else reversed(HELD_OUT_SPLITS)
    name = next((candidate for candidate in candidates if candidate in sources), None)
    if name is None:
        raise InputError("the run has no held-out samples; specify labeled data with --data")
    try:
        splits = model.manifest.restore_splits(
            {name: sources[name]}, model.preprocessor, model.classes
        )
    except InputError as error:
        raise InputError(
            f"the run's {name} samples have moved or changed. Restore them, or specify other data "
            f"with --data; to compare two runs, evaluate the one that was trained on the current "
            f"data and pass the other as --against. ({error})"
        ) from None
    return LabeledData(name, sources[name], splits[name])
