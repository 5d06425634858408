"""The interface through which a task's results are shown, as text and in the HTML report."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from nntrain.data.datasets import Dataset
from nntrain.models.model import AnyModel
from nntrain.tasks.calibrator import EvaluationOutputs
from nntrain.visualization.sample_cards import SampleCard, create_sample_card


class MetricsSummary(NamedTuple):
    """A task's metrics as console text.

    Attributes:
        title_suffix: Continues a title such as "test split: 500 samples".
        lines: The lines below the title.
    """

    title_suffix: str
    lines: list[str]


class Presenter(ABC):
    """Formats a task's metrics as text and HTML.

    Attributes:
        metric_titles: The title of each main metric, by JSON key, most important first.
        plotted_metrics: The main metrics that the report plots from the history.
        predict_example: The arguments of `nntrain predict` that `fit` suggests.
        report_template: Path of the task's report template, relative to the `nntrain` package.
            It extends `reporting/templates/run.html`.
    """

    metric_titles: ClassVar[Mapping[str, str]]
    plotted_metrics: tuple[str, ...]
    predict_example: str
    report_template: str

    @abstractmethod
    def format_metrics(self, metrics: Any, *, detailed: bool) -> MetricsSummary:
        """Format this task's `TaskMetrics`: briefly for `fit`, or in detail for `eval`."""

    @abstractmethod
    def build_report_content(self, model: AnyModel, held_out: EvaluationOutputs | None) -> object:
        """Return the record that the task's template receives as `content`.

        Args:
            model: The model.
            held_out: Its outputs on a held-out split; None if the data is missing or has changed.
        """


def create_dataset_card(model: AnyModel, dataset: Dataset, index: int) -> SampleCard:
    """Create the report's card for one sample of a dataset: its name, label and thumbnail."""
    return create_sample_card(
        dataset.names[index],
        dataset.classes[dataset.labels[index]],
        dataset.x[dataset.row_indices[index]],
        model.preprocessor,
    )
