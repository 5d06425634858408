"""The base class of trained models."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from nntrain.data.inputs import Input, Inputs, iterate_preprocessed, to_source
from nntrain.data.source import PairSource
from nntrain.models.checkpoint import write_checkpoint
from nntrain.models.evaluation_result import EvaluationResult
from nntrain.models.evaluator import EvaluationOptions, Evaluator, require_same_task
from nntrain.models.labeled_data import LabeledData, load_held_out_split, load_labeled_source
from nntrain.models.prediction import Prediction, PredictOptions
from nntrain.models.state import HeadT, ModelState
from nntrain.preprocessing.preprocessor import ImagePreprocessor
from nntrain.utils.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image


class Model(ModelState[HeadT], ABC):
    """A trained model, as returned by `nntrain.load`. Each task has its own subclass.

    An input is a path, an image in memory, a DataFrame or an array of raw values; a method that
    takes `inputs` also accepts a list of them. A model is immutable and every call has its own
    buffers, so several threads may share one model.

    Attributes:
        supported_options: The task-specific arguments of `predict` and `evaluate` that apply.
    """

    supported_options: ClassVar[frozenset[str]]

    def predict(
        self,
        inputs: Inputs,
        gallery: Any = None,
        top: int = 1,
        threshold: float | None = None,
        pattern: str | None = None,
        min_score: float | None = None,
    ) -> list[Prediction]:
        """Predict a label for each sample.

        Args:
            inputs: The samples.
            gallery: Verification only: labeled reference samples, a saved gallery, or the result
                of `gallery`. The label is the nearest class of the gallery.
            top: Number of best labels to list in `Prediction.top`.
            threshold: Verification only: the maximum distance at which a sample gets a label.
            pattern: Recognition only: a regular expression that each text line must match.
            min_score: Classification and recognition only: a lower score is flagged as `unsure`.
                The default was chosen on the validation split.

        Raises:
            InputError: If an input cannot be read, or an argument does not apply to this model.
        """
        return list(self.predictions(inputs, gallery, top, threshold, pattern, min_score))

    def predictions(
        self,
        inputs: Inputs,
        gallery: Any = None,
        top: int = 1,
        threshold: float | None = None,
        pattern: str | None = None,
        min_score: float | None = None,
    ) -> Iterator[Prediction]:
        """Yield the results of `predict` one at a time, in bounded memory."""
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}")
        self._check_options(gallery=gallery, pattern=pattern, min_score=min_score)
        options = PredictOptions(
            top=top, gallery=gallery, threshold=threshold, pattern=pattern, min_score=min_score
        )
        return self._iterate_predictions(inputs, options)

    def evaluate(
        self,
        data: Input | None = None,
        pairs: str | os.PathLike[str] | None = None,
        gallery: Any = None,
        against: "AnyModel | None" = None,
        min_score: float | None = None,
        references: int | None = None,
    ) -> dict[str, Any]:
        """Measure the model on labeled data.

        Args:
            data: The labeled samples. The default is the run's test split, or else its
                validation split.
            pairs: Verification only, instead of `data`: a CSV file with the columns `a,b,same`.
            gallery: Verification only: also measure identification against these references.
            against: Another model of the same task, to compare on the same samples.
            min_score: Classification and recognition only: see `predict`.
            references: Verification only: compare each sample with this many genuine samples.

        Returns:
            The metrics, as `nntrain eval --json` prints them.
        """
        options = EvaluationOptions(gallery=gallery, min_score=min_score, references=references)
        return self.run_evaluation(data, pairs, against, options).to_dict()

    def run_evaluation(
        self,
        data: Input | None,
        pairs: str | os.PathLike[str] | None,
        against: "AnyModel | None",
        options: EvaluationOptions,
    ) -> EvaluationResult:
        """Do the work of `evaluate`, and return the typed result instead of its JSON form."""
        if pairs and data is not None:
            raise InputError("a pair file lists its own images; use --pairs or --data, not both")
        self._check_options(pairs=pairs, **vars(options))
        evaluator = self.create_evaluator(options)
        baseline = None
        if against is not None:
            require_same_task([self, against])
            baseline = against.create_evaluator(EvaluationOptions(gallery=options.gallery))
        return evaluator.evaluate(self._load_evaluation_data(data, pairs), baseline)

    def as_seen(self, inputs: Inputs) -> Iterator[tuple[str, "Image"]]:
        """Yield each sample's name, and its preprocessed image as the network receives it."""
        preprocessor = self.preprocessor
        if not isinstance(preprocessor, ImagePreprocessor):
            raise InputError("this model's inputs are tabular features, which have no image")
        blocks = iterate_preprocessed(inputs, preprocessor, self.source, skip_unreadable=True)
        for samples in blocks:
            for name, sample in zip(samples.get_names().tolist(), samples.get_array(), strict=True):
                yield str(name), preprocessor.to_image(sample)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as a checkpoint, replacing any file at `path`."""
        if not self.manifest.lists_members:
            raise InputError(
                f"{self.path}: a format 1 checkpoint cannot be written again; copy the file instead"
            )
        write_checkpoint(Path(path), self)

    def count_possible_labels(self, gallery: Any = None) -> float:
        """Return the maximum length of `Prediction.top`, which may be infinite."""
        return len(self.classes)

    @abstractmethod
    def create_evaluator(self, options: EvaluationOptions | None = None) -> Evaluator[HeadT]:
        """Create the task's evaluator for this model."""

    @abstractmethod
    def _iterate_predictions(self, inputs: Inputs, options: PredictOptions) -> Iterator[Prediction]:
        """Implement `predictions`. Options outside `supported_options` have been rejected."""

    def _check_options(self, **options: object) -> None:
        for name, value in options.items():
            if value is not None and name not in self.supported_options:
                flag = "--" + name.replace("_", "-")
                raise InputError(
                    f"{flag} does not apply to this model, which is {self.head.description}; "
                    "remove it"
                )

    def _load_evaluation_data(
        self, data: Input | None, pairs: str | os.PathLike[str] | None
    ) -> LabeledData:
        if pairs:
            data = PairSource(path=os.fspath(pairs), pairs=os.fspath(pairs))
        if data is None:
            return load_held_out_split(self)
        return load_labeled_source(self, to_source(data, self.source), preferred_part="test")


AnyModel: TypeAlias = Model[Any]
