"""Adapting a recognition run to its data: the task detection, the training lines and the head."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from typing_extensions import override

from nntrain.config.resolver import TaskDefaults
from nntrain.config.schema import Config, ResolvedConfig
from nntrain.data.autodetect.source import autodetect_source
from nntrain.data.datasets import Dataset, LineDataset
from nntrain.data.loading import iterate_samples
from nntrain.data.pipeline import LoadedData
from nntrain.data.readers.directory import DirectoryReader
from nntrain.data.readers.reader import ReadOptions
from nntrain.data.readers.registry import open_reader
from nntrain.data.readers.tabular import TabularReader
from nntrain.data.samples import ImageFiles
from nntrain.data.source import Source
from nntrain.data.splits.splitting import SplitBy, SplitRule
from nntrain.models.head import TaskHead
from nntrain.nn.losses.ctc import CtcLoss
from nntrain.nn.network import LayerShapeError, Network
from nntrain.nn.width_tiling import compute_receptive_field
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.tasks.configurator import Configurator
from nntrain.tasks.recognition import defaults
from nntrain.tasks.recognition.codec import is_right_to_left
from nntrain.tasks.recognition.head import RecognitionHead
from nntrain.tasks.recognition.training_lines import extract_training_lines
from nntrain.utils.errors import InputError

# Class names repeat, whereas more than this fraction of transcriptions are distinct.
MIN_DISTINCT_TEXT_FRACTION = 0.6
# A synthesized canvas holds about this many characters, which defines the length of an epoch.
CHARACTERS_PER_CANVAS = 24
MIN_CANVASES_PER_EPOCH = 64


class RecognitionConfigurator(Configurator):
    """Adapts a recognition run to its data, which is either text lines or single characters."""

    labels_are_text = True

    @override
    def matches_source(self, source: Source) -> bool:
        # An unreadable source is reported later, by whichever task is chosen.
        with contextlib.suppress(InputError):
            reader = open_reader(source)
            if isinstance(reader, DirectoryReader) and not source.pattern:
                return reader.tree.is_transcribed
            if isinstance(reader, DirectoryReader | TabularReader):
                return _has_distinct_labels(source)
        return False

    @override
    def choose_split_rule(self, dataset: Dataset, split_by: SplitBy | None) -> SplitRule:
        rule = super().choose_split_rule(dataset, split_by)
        # Transcriptions are not classes, so only single characters can be stratified.
        has_classes = not isinstance(dataset, LineDataset)
        return rule._replace(stratified=has_classes, keeps_classes=has_classes)

    @override
    def select_training_data(
        self, config: Config, data: LoadedData, note: Callable[[str], None]
    ) -> Dataset:
        train = data.splits["train"]
        if not isinstance(train, LineDataset):
            canvas_count = max(MIN_CANVASES_PER_EPOCH, len(train) // CHARACTERS_PER_CANVAS)
            return replace(train, packed_input_count=canvas_count)
        input_shape = data.preprocessor.input_shape
        stride = defaults.DEFAULT_STRIDE
        if config.model.layers:
            # An invalid layer is reported later, with its line in the config.
            with contextlib.suppress(LayerShapeError):
                network = Network(config.model.layers, input_shape)
                stride = compute_receptive_field(network.stack).stride
        return extract_training_lines(train, stride, canvas_width=input_shape[1], note=note)

    @override
    def choose_defaults(
        self, config: Config, preprocessor: Preprocessor, train_dataset: Dataset
    ) -> TaskDefaults:
        return defaults.choose_defaults(config, preprocessor, train_dataset)

    @override
    def create_head(
        self, config: ResolvedConfig, data: LoadedData, parent_head: TaskHead | None
    ) -> RecognitionHead:
        train = data.splits["train"]
        texts = train.count_classes()
        # The parent's characters keep their classes, so that its output layer can be reused.
        known_characters = parent_head.classes if isinstance(parent_head, RecognitionHead) else ()
        new_characters = sorted(set("".join(texts)) - {*known_characters, "\n"})
        feature_height = 1
        if config.model.layers:
            # An invalid layer is reported later, with its line in the config.
            with contextlib.suppress(LayerShapeError):
                network = Network(config.model.layers, data.preprocessor.input_shape)
                feature_height = network.stack[-1].output_shape[0]
        assert isinstance(config.loss, CtcLoss)  # The schema rejects other losses.
        return RecognitionHead(
            classes=(*known_characters, *new_characters),
            loss=config.loss,
            height=feature_height,
            right_to_left=isinstance(train, LineDataset) and is_right_to_left(texts),
        )

    @override
    def check_network(self, head: RecognitionHead, network: Network) -> None:
        stride, context = compute_receptive_field(network.stack)
        width = network.sample_shape[1]
        # An inference window needs the context on both sides, and as much again to advance by.
        if width < 3 * (context + stride):
            raise LayerShapeError(
                "0",
                f"the receptive field ({context:,} columns per side) exceeds the maximum for input "
                f"width {width:,}; use fewer layers or smaller kernels",
            )


def _has_distinct_labels(source: Source) -> bool:
    """Return whether the source's first samples are images whose labels rarely repeat."""
    opened = autodetect_source(source, ReadOptions(labels_are_text=True))
    samples = next(iterate_samples(opened), None)
    if not samples or not isinstance(samples.x, ImageFiles) or samples.labels is None:
        return False
    distinct_count = len(set(samples.labels))
    return distinct_count > MIN_DISTINCT_TEXT_FRACTION * len(samples) and not samples.are_characters
