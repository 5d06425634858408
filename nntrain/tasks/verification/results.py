"""The metrics of a verification model, and their mean over folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from typing_extensions import override

from nntrain.metrics.intervals import Interval
from nntrain.metrics.retrieval import RETRIEVAL_METRIC_NAMES, PairCounts, RetrievalMetrics
from nntrain.metrics.trials import Trials
from nntrain.metrics.verification import ErrorRates, PairDistances
from nntrain.models.evaluation_result import TaskMetrics

# The false accept rates at which the true accept rate is reported, spelled as JSON keys.
REPORTED_FARS = ("0.1", "0.01", "0.001", "0.0001")


@dataclass(frozen=True, kw_only=True)
class VerificationRates:
    """The error rates of genuine pairs against one kind of impostor.

    Attributes:
        eer: The equal error rate.
        auc: The area under the ROC curve.
        tar_at_far: The true accept rate at each of `REPORTED_FARS`; None where there are too few
            impostor pairs to measure it.
        pair_counts: Numbers of genuine and impostor pairs.
        threshold: The model's threshold, if it has one.
        error_rates: The false accept rate and the false reject rate at that threshold.
        eer_interval: The 95% interval over identities, if they were not trained on.
        far_interval: Likewise.
        frr_interval: Likewise.
    """

    eer: float
    auc: float
    tar_at_far: dict[str, float | None]
    pair_counts: PairCounts
    threshold: float | None = None
    error_rates: ErrorRates | None = None
    eer_interval: Interval | None = None
    far_interval: Interval | None = None
    frr_interval: Interval | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation, without the keys that were not measured."""
        record: dict[str, Any] = {
            "eer": self.eer,
            "auc": self.auc,
            "tar_at_far": dict(self.tar_at_far),
            "genuine_pairs": self.pair_counts.genuine,
            "impostor_pairs": self.pair_counts.impostor,
        }
        if self.error_rates is not None:
            record |= self.error_rates._asdict()
        if self.threshold is not None:
            record["threshold"] = self.threshold
        intervals = {
            "eer_interval": self.eer_interval,
            "far_interval": self.far_interval,
            "frr_interval": self.frr_interval,
        }
        return record | {key: list(value) for key, value in intervals.items() if value is not None}


def compute_rates(
    distances: PairDistances, threshold: float | None, trials: Trials | None
) -> VerificationRates:
    """Compute the rates of pair distances, with intervals if `trials` gives their identities."""
    rates = VerificationRates(
        eer=distances.compute_eer(),
        auc=distances.compute_auc(),
        tar_at_far={far: distances.compute_tar_at_far(float(far)) for far in REPORTED_FARS},
        pair_counts=PairCounts(len(distances.genuine), len(distances.impostor)),
    )
    if trials is not None:
        rates = replace(rates, eer_interval=trials.compute_eer_interval(rates.eer))
    if threshold is None:
        return rates
    error_rates = distances.compute_error_rates(threshold)
    rates = replace(rates, threshold=threshold, error_rates=error_rates)
    if trials is None:
        return rates
    far_interval, frr_interval = trials.compute_rate_intervals(threshold, error_rates)
    return replace(rates, far_interval=far_interval, frr_interval=frr_interval)


@dataclass(frozen=True, kw_only=True)
class IdentificationMetrics:
    """How well a gallery identifies labeled samples and rejects unknown identities.

    Attributes:
        accuracy: Among the samples of enrolled classes, the fraction whose nearest class is their
            own; None if there are no such samples.
        accuracy_interval: Its 95% interval.
        gallery_sample_count: Number of samples in the gallery.
        gallery_class_count: Number of enrolled classes.
        duplicate_count: Number of evaluated samples that are themselves in the gallery.
        unenrolled_count: Number of evaluated samples whose class is not enrolled.
        threshold: The gallery's threshold; None if the model has no threshold.
        identification_rate: Like `accuracy`, but the sample must also be within the threshold.
        false_match_rate: The fraction of impostors within the threshold of some class.
    """

    accuracy: float | None
    accuracy_interval: Interval | None
    gallery_sample_count: int
    gallery_class_count: int
    duplicate_count: int
    unenrolled_count: int
    threshold: float | None = None
    identification_rate: float | None = None
    false_match_rate: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation."""
        record: dict[str, Any] = {
            "accuracy": self.accuracy,
            "accuracy_interval": list(self.accuracy_interval) if self.accuracy_interval else None,
            "gallery_samples": self.gallery_sample_count,
            "gallery_classes": self.gallery_class_count,
            "already_in_gallery": self.duplicate_count,
            "not_enrolled": self.unenrolled_count,
        }
        if self.threshold is not None:
            record["gallery_threshold"] = self.threshold
            record["named_rightly"] = self.identification_rate
            record["strangers_named"] = self.false_match_rate
        return record


@dataclass(frozen=True, kw_only=True)
class VerifierMetrics(TaskMetrics):
    """A verification model's metrics on one dataset.

    Attributes:
        class_count: Number of identities.
        seen_class_count: Number of those that the model was trained on.
        distance_metric: The name of the distance.
        rates: The rates against forgeries if there are any, otherwise against other identities.
            None if the dataset lacks genuine or impostor pairs, as in a one-shot trial.
        loss: The mean loss; None for a loss that needs its training weights.
        retrieval: The retrieval metrics; None for listed pairs.
        query_count: Number of queries behind `retrieval`.
        is_sampled: Whether the pairs and the queries are a random sample of all.
        is_binned: Whether the distances were reduced to quantiles, to bound the memory.
        forgery_count: Number of forgeries, if `rates` is against them.
        identity_rates: With forgeries: the rates against other identities.
        reference_count: Number of references per comparison, if it is more than one.
        identification: The metrics against a gallery, if one was given.
    """

    class_count: int
    seen_class_count: int
    distance_metric: str
    rates: VerificationRates | None = None
    loss: float | None = None
    retrieval: RetrievalMetrics | None = None
    query_count: int = 0
    is_sampled: bool = False
    is_binned: bool = False
    forgery_count: int | None = None
    identity_rates: VerificationRates | None = None
    reference_count: int | None = None
    identification: IdentificationMetrics | None = None

    @override
    def to_dict(self) -> dict[str, Any]:
        record = self.identification.to_dict() if self.identification else {}
        record["class_count"] = self.class_count
        record["classes_seen_in_training"] = self.seen_class_count
        record["loss"] = self.loss
        record |= (
            self.retrieval.to_dict() if self.retrieval else dict.fromkeys(RETRIEVAL_METRIC_NAMES)
        )
        if self.rates is None:
            return record | dict.fromkeys(("eer", "auc", "tar_at_far"))
        record["distance"] = self.distance_metric
        record["queries"] = self.query_count
        record["sampled"] = self.is_sampled
        record["binned"] = self.is_binned
        record |= self.rates.to_dict()
        if self.forgery_count is not None:
            record["forgeries"] = self.forgery_count
            record["strangers"] = self.identity_rates.to_dict() if self.identity_rates else None
        if self.reference_count is not None:
            record["references"] = self.reference_count
        return record


def average_fold_metrics(folds: Sequence[VerifierMetrics]) -> VerifierMetrics:
    """Average the rates and sum the counts of several folds.

    If only some folds have forgeries, the main rates come from those folds alone.
    """
    forgery_folds = [fold for fold in folds if fold.forgery_count is not None]
    main_folds = forgery_folds or folds
    metrics = VerifierMetrics(
        class_count=sum(fold.class_count for fold in folds),
        seen_class_count=sum(fold.seen_class_count for fold in main_folds),
        distance_metric=folds[0].distance_metric,
        rates=_average_main_rates([fold.rates for fold in main_folds]),
        loss=_average_optional([fold.loss for fold in main_folds]),
        retrieval=_average_retrieval([fold.retrieval for fold in folds]),
        query_count=sum(fold.query_count for fold in main_folds),
        is_sampled=any(fold.is_sampled for fold in main_folds),
        is_binned=any(fold.is_binned for fold in main_folds),
    )
    if not forgery_folds:
        return metrics
    # In a fold without forgeries, the main rates are the ones against other identities.
    candidates = [
        fold.rates if fold.forgery_count is None else fold.identity_rates for fold in folds
    ]
    identity_rates = [rates for rates in candidates if rates is not None]
    return replace(
        metrics,
        forgery_count=sum(fold.forgery_count or 0 for fold in forgery_folds),
        identity_rates=_average_rates(identity_rates) if identity_rates else None,
    )


def _average_main_rates(candidates: Sequence[VerificationRates | None]) -> VerificationRates | None:
    """Average the rates, with the folds' common threshold and Student's interval of the EER."""
    folds = [rates for rates in candidates if rates is not None]
    if len(folds) < len(candidates):
        return None
    threshold = _average_optional([rates.threshold for rates in folds])
    average = replace(_average_rates(folds), threshold=threshold)
    if len(folds) == 1:
        return average
    from scipy.special import stdtrit  # Slow to import.

    standard_error = np.std([rates.eer for rates in folds], ddof=1) / len(folds) ** 0.5
    bounds = average.eer + stdtrit(len(folds) - 1, [0.025, 0.975]) * standard_error
    return replace(average, eer_interval=Interval(*bounds.clip(0, 1).tolist()))


def _average_rates(folds: Sequence[VerificationRates]) -> VerificationRates:
    error_rates = [rates.error_rates for rates in folds if rates.error_rates is not None]
    mean_error_rates = None
    if len(error_rates) == len(folds):
        mean_error_rates = ErrorRates(
            far=_average_values([rates.far for rates in error_rates]),
            frr=_average_values([rates.frr for rates in error_rates]),
        )
    return VerificationRates(
        eer=_average_values([rates.eer for rates in folds]),
        auc=_average_values([rates.auc for rates in folds]),
        tar_at_far={
            far: _average_optional([rates.tar_at_far[far] for rates in folds])
            for far in REPORTED_FARS
        },
        pair_counts=PairCounts(
            genuine=sum(rates.pair_counts.genuine for rates in folds),
            impostor=sum(rates.pair_counts.impostor for rates in folds),
        ),
        error_rates=mean_error_rates,
    )


def _average_retrieval(candidates: Sequence[RetrievalMetrics | None]) -> RetrievalMetrics | None:
    folds = [metrics for metrics in candidates if metrics is not None]
    if len(folds) < len(candidates):
        return None
    return RetrievalMetrics(
        precision_at_1=_average_values([metrics.precision_at_1 for metrics in folds]),
        r_precision=_average_values([metrics.r_precision for metrics in folds]),
        map_at_r=_average_values([metrics.map_at_r for metrics in folds]),
    )


def _average_optional(candidates: Sequence[float | None]) -> float | None:
    """Return the mean, or None if any value is missing."""
    values = [value for value in candidates if value is not None]
    return _average_values(values) if len(values) == len(candidates) else None


def _average_values(values: Sequence[float]) -> float:
    return float(np.mean(values))
