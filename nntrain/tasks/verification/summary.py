"""A verification model's metrics as console text."""

from nntrain.metrics.intervals import Interval
from nntrain.metrics.retrieval import RetrievalMetrics
from nntrain.tasks.verification.results import (
    IdentificationMetrics,
    VerificationRates,
    VerifierMetrics,
)
from nntrain.utils.formatting import format_percent, format_table, format_with_interval


def format_class_counts(metrics: VerifierMetrics) -> str:
    """Return the continuation of a title such as "test split: 500 samples"."""
    if metrics.seen_class_count == 0:
        seen_text = "none"
    elif metrics.seen_class_count == metrics.class_count:
        seen_text = "all"
    else:
        seen_text = f"{metrics.seen_class_count:,}"
    return f" of {metrics.class_count:,} classes, {seen_text} of them seen in training"


def format_overview(metrics: VerifierMetrics) -> list[str]:
    """Return the lines that both `fit` and `eval` print."""
    rates = metrics.rates
    if rates is None:
        return []
    lines = []
    if metrics.reference_count:
        lines.append(f"  each sample is compared with {metrics.reference_count} genuine references")
    if rates.threshold is not None:
        lines.append(f"  threshold {rates.threshold:.4f}, chosen on validation data")
    if metrics.forgery_count is None:
        lines += _format_rates(rates, metrics.retrieval, indent="  ")
    else:
        lines.append(f"  against {metrics.forgery_count:,} forgeries:")
        lines += _format_rates(rates, None, indent="    ")
    if metrics.identity_rates is not None:
        lines.append("  against other identities:")
        lines += _format_rates(metrics.identity_rates, metrics.retrieval, indent="    ")
    if metrics.is_sampled:
        lines.append(
            f"  sampled: {sum(rates.pair_counts):,} pairs and {metrics.query_count:,} queries"
        )
    return lines


def format_details(metrics: VerifierMetrics) -> list[str]:
    """Return the additional lines that `eval` prints."""
    lines = []
    if metrics.rates is not None:
        lines += _format_pair_details(metrics, metrics.rates)
    if metrics.identification is not None:
        lines += _format_identification(metrics.identification)
    return lines


def _format_rates(
    rates: VerificationRates, retrieval: RetrievalMetrics | None, indent: str
) -> list[str]:
    first_line = f"{indent}EER {_format_rate(rates.eer, rates.eer_interval)}, AUC {rates.auc:.4f}"
    if retrieval is not None:
        first_line += f", precision@1 {format_percent(retrieval.precision_at_1)}"
    if rates.error_rates is None:
        return [first_line]
    far = _format_rate(rates.error_rates.far, rates.far_interval)
    frr = _format_rate(rates.error_rates.frr, rates.frr_interval)
    return [first_line, f"{indent}FAR {far}, FRR {frr}"]


def _format_rate(rate: float, interval: Interval | None) -> str:
    return format_percent(rate) if interval is None else format_with_interval(rate, interval)


def _format_pair_details(metrics: VerifierMetrics, rates: VerificationRates) -> list[str]:
    lines = [
        f"  {rates.pair_counts.genuine:,} genuine and {rates.pair_counts.impostor:,} impostor "
        f"pairs, by {metrics.distance_metric} distance"
    ]
    if metrics.is_binned:
        lines.append("  their distances are binned, which changes no rate by more than 0.001%")
    retrieval = metrics.retrieval
    if retrieval is not None:
        lines.append(f"  R-precision {retrieval.r_precision:.2%}, MAP@R {retrieval.map_at_r:.2%}")
    rows = [("false accepts", "true accepts")]
    for far, tar in rates.tar_at_far.items():
        tar_text = "too few impostors to measure" if tar is None else format_percent(tar)
        rows.append((f"{100 * float(far):g}%", tar_text))
    return [*lines, "", format_table(rows, "><")]


def _format_identification(metrics: IdentificationMetrics) -> list[str]:
    lines = [
        "",
        f"gallery: {metrics.gallery_sample_count:,} samples of "
        f"{metrics.gallery_class_count:,} classes",
    ]
    if metrics.accuracy is not None:
        accuracy = _format_rate(metrics.accuracy, metrics.accuracy_interval)
        lines.append(f"  identification accuracy {accuracy}")
    if metrics.duplicate_count:
        lines.append(f"  {metrics.duplicate_count:,} of the samples are themselves in the gallery")
    if metrics.threshold is None:
        return [*lines, "  the model has no threshold, so every impostor gets a label"]
    lines.append(f"  at the gallery's threshold of {metrics.threshold:.4f}:")
    if metrics.identification_rate is not None:
        lines.append(
            f"    {metrics.identification_rate:.2%} of enrolled samples get the correct label"
        )
    if metrics.unenrolled_count:
        impostors = f"{metrics.unenrolled_count:,} samples of classes that are not enrolled"
    else:
        impostors = "the samples, with their own class removed from the gallery,"
    return [*lines, f"    {format_percent(metrics.false_match_rate)} of {impostors} get a label"]
