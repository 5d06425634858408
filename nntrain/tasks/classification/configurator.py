"""Adapting a classification run to its data: the backbone, the data checks and the head."""

from typing import Any

from typing_extensions import override

from nntrain.config.resolver import TaskDefaults
from nntrain.config.schema import Config, ResolvedConfig
from nntrain.data.datasets import Dataset, Splits
from nntrain.data.pipeline import LoadedData
from nntrain.models.head import TaskHead
from nntrain.preprocessing.fit_inputs import PreprocessingHints
from nntrain.preprocessing.photo import PhotoPreprocessor
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.tasks.classification import defaults
from nntrain.tasks.classification.head import ClassificationHead
from nntrain.tasks.configurator import Configurator
from nntrain.utils.errors import InputError

# A label column with more classes than this, and fewer samples per class, is probably an id.
MAX_UNCHECKED_CLASS_COUNT = 100
MIN_MEAN_CLASS_SIZE = 1.5

# A pretrained backbone needs larger photos than a small network.
BACKBONE_PHOTO_PIXELS = 128 * 128
MIN_BACKBONE_PHOTO_SIDE = 48
# The early stages cost the most to train and gain the least.
BACKBONE_ENTRY = {"name": "resnet18", "frozen": 2}


class ClassificationConfigurator(Configurator):
    """Adapts a classifier's run to its data."""

    @override
    def suggest_backbone(self, preprocessor: Preprocessor) -> dict[str, Any] | None:
        if not isinstance(preprocessor, PhotoPreprocessor) or preprocessor.shape[2] not in (1, 3):
            return None
        side = min((preprocessor.native_shape or preprocessor.shape)[:2])
        return dict(BACKBONE_ENTRY) if side >= MIN_BACKBONE_PHOTO_SIDE else None

    @override
    def get_preprocessing_hints(self, config: Config) -> PreprocessingHints:
        if config.model.backbone:
            return PreprocessingHints(max_photo_pixels=BACKBONE_PHOTO_PIXELS, pretrained=True)
        return PreprocessingHints()

    @override
    def check_splits(self, config: Config, splits: Splits) -> Splits:
        classes = list(splits["train"].count_classes())
        sample_count = len(splits["train"])
        if len(classes) > max(MAX_UNCHECKED_CLASS_COUNT, sample_count / MIN_MEAN_CLASS_SIZE):
            raise InputError(
                f"{config.data.train}: has {len(classes):,} classes in {sample_count:,} training "
                "samples, which is too few samples per class; check that the label is the "
                "correct column"
            )
        sources = config.data.get_sources()
        return {
            name: split.with_classes(classes, str(sources.get(name, f"the {name} split")))
            for name, split in splits.items()
        }

    @override
    def choose_defaults(
        self, config: Config, preprocessor: Preprocessor, train_dataset: Dataset
    ) -> TaskDefaults:
        return defaults.choose_defaults(config, preprocessor, train_dataset)

    @override
    def create_head(
        self, config: ResolvedConfig, data: LoadedData, parent_head: TaskHead | None
    ) -> ClassificationHead:
        classes = tuple(data.splits["train"].count_classes())
        return ClassificationHead(classes=classes, loss=config.loss)
