"""The interface through which a task adapts a run to its data, before training."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from nntrain.config.resolver import TaskDefaults
from nntrain.config.schema import Config, ResolvedConfig
from nntrain.data.datasets import Dataset, Splits
from nntrain.data.pipeline import LoadedData
from nntrain.data.source import Source
from nntrain.data.splits.splitting import SplitBy, SplitRule
from nntrain.models.head import TaskHead
from nntrain.nn.network import Network
from nntrain.preprocessing.fit_inputs import PreprocessingHints
from nntrain.preprocessing.preprocessor import Preprocessor


class Configurator(ABC):
    """A task's decisions between reading the config and building the model.

    `nntrain.experiments.preparation` calls the methods in the order in which they are defined,
    except the first two, which only `nntrain init` calls.

    Attributes:
        labels_are_text: Whether a label is a transcription rather than a class name.
    """

    labels_are_text = False

    def matches_source(self, source: Source) -> bool:
        """Return whether a source is unambiguously for this task, so `init` needs no `--task`."""
        return False

    def suggest_backbone(self, preprocessor: Preprocessor) -> dict[str, Any] | None:
        """Return the `model.backbone` entry that `init` writes for such data, if any."""
        return None

    def inherit_sections(self, config: Config, parent_config: Mapping[str, Any]) -> Config:
        """Add the sections that belong with the layers inherited from `model.weights`."""
        return config

    def get_preprocessing_hints(self, config: Config) -> PreprocessingHints:
        """Return the task's preferences for the preprocessing options that the config omits."""
        return PreprocessingHints()

    def choose_split_rule(self, dataset: Dataset, split_by: SplitBy | None) -> SplitRule:
        """Decide how to split the training source, given the config's `data.split`."""
        default: SplitBy = "rows" if dataset.groups is None else "groups"
        return SplitRule(split_by or default, keeps_classes=True)

    def check_splits(self, config: Config, splits: Splits) -> Splits:
        """Return the splits, relabeled if necessary, or raise `InputError` if they are unusable."""
        return splits

    def select_training_data(
        self, config: Config, data: LoadedData, note: Callable[[str], None]
    ) -> Dataset:
        """Return the dataset that batches are sampled from, and report any caveats to `note`."""
        return data.splits["train"]

    @abstractmethod
    def choose_defaults(
        self, config: Config, preprocessor: Preprocessor, train_dataset: Dataset
    ) -> TaskDefaults:
        """Choose the defaults for this data. The resolver merges the user's values over them."""

    @abstractmethod
    def create_head(
        self, config: ResolvedConfig, data: LoadedData, parent_head: TaskHead | None
    ) -> TaskHead:
        """Create the uncalibrated head. `parent_head` is that of a resumed or fine-tuned model."""

    def check_network(self, head: Any, network: Network) -> None:
        """Raise `LayerShapeError` if the network does not suit the result of `create_head`."""
        return
