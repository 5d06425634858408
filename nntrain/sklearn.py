"""The classifier as a scikit-learn estimator."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from typing_extensions import override

from nntrain.data.images.in_memory import is_image_list
from nntrain.data.labels import format_label, to_string_array
from nntrain.experiments.fitting import fit
from nntrain.tasks.classification.model import ClassificationModel
from nntrain.training.watcher import Watcher
from nntrain.utils.arrays import Array
from nntrain.utils.errors import MissingExtraError

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import Tags, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError:
    raise MissingExtraError("sklearn") from None


class _WarningWatcher(Watcher):
    """Turns a below-chance result into a warning, so that a search can score bad candidates."""

    @override
    def handle_below_chance(self, finding: str, run_directory: Path) -> bool:
        warnings.warn(finding, ConvergenceWarning, stacklevel=2)
        return True


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A neural network classifier for rows of features, or for images of one size.

    A parameter that is None gets a default that depends on the data.

    Args:
        layers: The config's `model.layers`.
        steps: The config's `train.steps`.
        batch_size: The config's `train.batch_size`.
        lr: The config's `optimizer.lr`.
        weight_decay: The config's `optimizer.weight_decay`.
        shape: Reshape each row of `X` to an image of `(height, width[, channels])`.
        threads: The config's `train.threads`.
        overrides: Values for any other dotted config keys.
        random_state: The config's `seed`, or a generator to draw it from.

    Attributes:
        classes_: The class labels, in the order of the columns of `predict_proba`.
        model_: The trained `nntrain.ClassificationModel`.
    """

    def __init__(
        self,
        layers: Sequence[Any] | None = None,
        *,
        steps: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        shape: Sequence[int] | None = None,
        threads: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.layers = layers
        self.steps = steps
        self.batch_size = batch_size
        self.lr = lr
        self.weight_decay = weight_decay
        self.shape = shape
        self.threads = threads
        self.overrides = overrides
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Train on `X`, `[samples, features]` or `[samples, height, width[, channels]]`."""
        X, y = validate_data(self, _stack_images(X), y, allow_nd=True, ensure_min_samples=2)
        check_classification_targets(y)
        classes, class_indices = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("y has only one class; a classifier needs at least two")
        class_names = _name_classes(classes)
        source = {"x": X, "y": to_string_array(class_names)[class_indices], "shape": self.shape}
        config = {"task": "classify", "data": {"train": source, "test": 0}}
        model = fit(
            config, self._collect_overrides(), output=False, watcher=_WarningWatcher()
        ).model
        assert isinstance(model, ClassificationModel)
        self.model_ = model
        self.classes_ = classes
        self._column_order = [model.classes.index(name) for name in class_names]
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return `[samples, classes]` probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        source = {"x": validate_data(self, _stack_images(X), allow_nd=True, reset=False)}
        return self.model_.probabilities(source)[:, self._column_order]

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each sample."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _collect_overrides(self) -> dict[str, Any]:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(np.iinfo(np.int32).max)
        overrides = {
            "seed": seed,
            "model.layers": self.layers,
            "train.steps": self.steps,
            "train.batch_size": self.batch_size,
            "train.threads": self.threads,
            "optimizer.lr": self.lr,
            "optimizer.weight_decay": self.weight_decay,
            **(self.overrides or {}),
        }
        return {key: value for key, value in overrides.items() if value is not None}


def _name_classes(classes: Array) -> list[str]:
    """Return a distinct nntrain class name for each label: its text, or else its index."""
    names = [format_label(value) for value in classes]
    # nntrain rejects an empty name, and may take names that differ only in case for typos.
    distinct_names = {name.casefold() for name in names if name}
    if len(distinct_names) < len(names):
        return [str(index) for index in range(len(classes))]
    return names


def _stack_images(samples: Any) -> Any:
    """Convert a list of Pillow images to an array, and return any other input unchanged."""
    return np.stack(samples) if isinstance(samples, list) and is_image_list(samples) else samples
