"""Adapting a verification run to its data: the split rule, the data checks and the head."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from typing_extensions import override

from nntrain.config.resolver import TaskDefaults, merge_embedding
from nntrain.config.schema import Config, EmbeddingSection, ResolvedConfig
from nntrain.data.autodetect.directories import NUMBERED_FORGERIES_PATTERN
from nntrain.data.datasets import Dataset, PairDataset, Splits
from nntrain.data.pipeline import LoadedData
from nntrain.data.splits.splitting import SplitBy, SplitRule
from nntrain.models.head import TaskHead
from nntrain.nn.losses.embedding import EmbeddingLoss
from nntrain.nn.network import LayerShapeError, Network
from nntrain.preprocessing.fit_inputs import PreprocessingHints
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.tasks.configurator import Configurator
from nntrain.tasks.verification import defaults
from nntrain.tasks.verification.embedding import MAX_WHITENED_DIMENSIONS
from nntrain.tasks.verification.head import VerificationHead
from nntrain.tasks.verification.pairing import count_pairs, require_both_pair_kinds
from nntrain.tasks.verification.thresholds import describe_identity_shortage
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_list

# From so many identities, whole identities are held out, as they will be new in deployment.
MIN_IDENTITIES_TO_HOLD_OUT = 20
MIN_WRITERS_TO_HOLD_OUT = 6
# Smaller classes cannot give every split a genuine pair, so fewer of them are held out whole.
MIN_DIVISIBLE_CLASS_SIZE = 6
MIN_SMALL_CLASSES_TO_HOLD_OUT = 8
# Each split needs genuine and impostor pairs, which takes at least 2 rows per class or 2 classes.
# With this many classes or groups in total, each split gets twice the minimum.
MIN_CLASSES_FOR_LARGER_SPLITS = 12
MIN_GROUPS_FOR_LARGER_SPLITS = 6


class VerificationConfigurator(Configurator):
    """Adapts a verification run to its data."""

    @override
    def suggest_backbone(self, preprocessor: Preprocessor) -> dict[str, Any] | None:
        return defaults.suggest_backbone(preprocessor)

    @override
    def inherit_sections(self, config: Config, parent_config: Mapping[str, Any]) -> Config:
        if not parent_config.get("embedding"):
            return config
        parent_embedding = EmbeddingSection.model_validate(parent_config["embedding"])
        return config.replace(embedding=merge_embedding(config.embedding, parent_embedding))

    @override
    def get_preprocessing_hints(self, config: Config) -> PreprocessingHints:
        is_pretrained = config.model.backbone is not None
        if config.model.layers is not None and not is_pretrained:
            return PreprocessingHints()  # The user's layers presume the standard, small input.
        return PreprocessingHints(
            max_photo_pixels=defaults.PHOTO_PIXELS,
            detect_signatures=True,
            detect_uneven_lighting=True,
            pretrained=is_pretrained,
        )

    @override
    def choose_split_rule(self, dataset: Dataset, split_by: SplitBy | None) -> SplitRule:
        _, identity_sizes = np.unique(dataset.identities, return_counts=True)
        if split_by is None and _should_hold_out_identities(dataset, np.sort(identity_sizes)):
            split_by = "classes"
        split_by = super().choose_split_rule(dataset, split_by).by
        group_count = 0 if dataset.groups is None else len(np.unique(dataset.groups))
        min_counts = {
            "rows": 2,
            "classes": 4 if len(identity_sizes) >= MIN_CLASSES_FOR_LARGER_SPLITS else 2,
            "groups": 2 if group_count >= MIN_GROUPS_FOR_LARGER_SPLITS else 1,
        }
        return SplitRule(split_by, min_count=min_counts[split_by])

    @override
    def check_splits(self, config: Config, splits: Splits) -> Splits:
        _reject_genuine_and_forged_classes(config, splits["train"])
        for name, split in splits.items():
            fix = "add samples" if name == "train" else f"increase data.{name}, or set it to 0"
            require_both_pair_kinds(split, f"the {name} split", fix)
        far = config.threshold.far if config.threshold else None
        if far and "validation" in splits:
            impostor_count = count_pairs(splits["validation"]).impostor
            if impostor_count * far < 1:
                shortage = describe_identity_shortage(config, splits) or ""
                raise InputError(
                    f"threshold.far: {far:g} cannot be measured on {impostor_count:,} impostor "
                    f"pairs; increase it, or increase data.validation. {shortage}".rstrip()
                )
        return splits

    @override
    def select_training_data(
        self, config: Config, data: LoadedData, note: Callable[[str], None]
    ) -> Dataset:
        shortage = describe_identity_shortage(config, data.splits)
        if shortage and not config.data.fold:
            note(f"{shortage}; the threshold will be a conservative extrapolation")
        train = data.splits["train"]
        validation = data.splits.get("validation")
        if validation and train.is_forgery.any() and not validation.is_forgery.any():
            note("the validation split has no forgeries, so the threshold will not reject them")
        if isinstance(train, PairDataset) and defaults.uses_cosface(
            config, data.preprocessor, train
        ):
            return train.without_pairs()  # The pairs have only served to define the identities.
        return train.with_rotated_classes() if config.data.turned_classes else train

    @override
    def choose_defaults(
        self, config: Config, preprocessor: Preprocessor, train_dataset: Dataset
    ) -> TaskDefaults:
        return defaults.choose_defaults(config, preprocessor, train_dataset)

    @override
    def create_head(
        self, config: ResolvedConfig, data: LoadedData, parent_head: TaskHead | None
    ) -> VerificationHead:
        embedding = config.embedding or EmbeddingSection()
        assert isinstance(config.loss, EmbeddingLoss)  # The schema rejects other losses.
        return VerificationHead(
            classes=tuple(data.splits["train"].count_classes()),
            loss=config.loss,
            far=config.threshold.far if config.threshold else None,
            mirror=embedding.mirror,
            whiten=embedding.whiten,
        )

    @override
    def check_network(self, head: VerificationHead, network: Network) -> None:
        if head.mirror and len(network.sample_shape) < 3:
            raise LayerShapeError(
                "0", "embedding.mirror applies to images, but the data is tabular; remove it"
            )
        if head.whiten and network.output_size > MAX_WHITENED_DIMENSIONS:
            raise LayerShapeError(
                network.stack[-1].path,
                f"embedding.whiten supports at most {MAX_WHITENED_DIMENSIONS:,} outputs, not "
                f"{network.output_size:,}; add a pooling layer",
            )


def _should_hold_out_identities(dataset: Dataset, sorted_sizes: Array) -> bool:
    if isinstance(dataset, PairDataset):
        return False  # Its groups already are the identities.
    identity_count = len(sorted_sizes)
    has_small_classes = sorted_sizes[identity_count // 2] < MIN_DIVISIBLE_CLASS_SIZE
    if has_small_classes and identity_count >= MIN_SMALL_CLASSES_TO_HOLD_OUT:
        return True
    min_count = MIN_WRITERS_TO_HOLD_OUT if dataset.is_forgery.any() else MIN_IDENTITIES_TO_HOLD_OUT
    return identity_count >= min_count


def _reject_genuine_and_forged_classes(config: Config, train: Dataset) -> None:
    """Reject data with one directory of genuine samples and one of forgeries as its classes."""
    classes = list(train.count_classes())
    has_forgery_name = any("forg" in name.lower() for name in classes)
    if len(classes) == 2 and has_forgery_name and not train.is_forgery.any():
        source = config.data.train
        raise InputError(
            f"{source}: the classes {format_list(classes)} are not identities. If the first number "
            "in a file name is its writer, use: "
            f"{source.format_with_options(pattern=NUMBERED_FORGERIES_PATTERN)}"
        )
