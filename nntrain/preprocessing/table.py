"""The preprocessor for tabular features."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from typing_extensions import override

from nntrain.preprocessing.filters import compute_quantile
from nntrain.preprocessing.fit_inputs import FitOptions, FitSamples
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError

# If the median standardized value exceeds this, the features are in other units.
MAX_MEDIAN_Z_SCORE = 20
# Fewer rows may all be outliers, so their range is not checked.
MIN_CHECKED_ROWS = 5
# Bounds the cost of the check.
MAX_CHECKED_ROWS = 1000


@dataclass(frozen=True, kw_only=True)
class TablePreprocessor(Preprocessor):
    """Passes feature vectors to the network with no change other than normalization."""

    # Features may differ only in digits that float32 lacks, so they are centered in float64.
    _offset_dtype = np.float64

    @classmethod
    @override
    def fit(cls, samples: FitSamples, options: FitOptions) -> tuple[Self, list[str]]:
        assert samples.x is not None
        feature_count = samples.x.shape[1]
        notes = [f"each row is read as {feature_count:,} tabular features"]
        return cls(shape=(feature_count,), columns=samples.columns), notes

    @property
    @override
    def content(self) -> None:
        return None

    @override
    def reshape_input(self, x: Array, *, origin: str, column_major: bool) -> Array:
        if x[0].size != self.shape[0]:
            raise InputError(
                f"{origin}: has {x[0].size:,} values per sample, not {self.shape[0]:,} features; "
                "check for a missing or an extra column"
            )
        return x.reshape(len(x), -1)

    @override
    def check_value_range(self, x: Array, origin: str) -> None:
        rows = x.reshape(len(x), -1)[:MAX_CHECKED_ROWS]
        is_standardized = self.normalization.method in ("standard", "robust")
        if not is_standardized or len(rows) < MIN_CHECKED_ROWS or rows.shape[1:] != self.shape:
            return
        z_scores = np.empty(rows.shape)
        self.normalize(rows, z_scores)
        median_z_score = compute_quantile(np.abs(z_scores), 0.5)
        if median_z_score > MAX_MEDIAN_Z_SCORE:
            raise InputError(
                f"{origin}: most values are {median_z_score:,.0f} or more standard deviations from "
                "the training mean; pass raw values in the same units as the training data"
            )

    @override
    def transform(
        self, x: Array, outlines: Array | None = None, *, from_files: bool = False
    ) -> Array:
        return x

    @override
    def get_export_metadata(self) -> dict[str, Any]:
        return {"columns": self.columns}

    @override
    def describe_input(self) -> str:
        return "raw features, in the column order of the training table"
