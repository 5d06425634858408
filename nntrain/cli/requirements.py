"""The `--require` option of `eval`: conditions on metrics that decide the exit status."""

import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nntrain.utils.errors import InputError
from nntrain.utils.formatting import suggest_name

COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_REQUIREMENT_PATTERN = re.compile(
    r"\s*(?P<metric>[^<>=]+?)"
    r"\s*(?P<comparison>>=|<=|==|>|<)"
    r"\s*(?P<bound>(?:\d+\.?\d*|\.\d+)(?:[eE]-?\d+)?)(?P<percent>%?)\s*"
)


class Requirement(NamedTuple):
    """A condition such as `accuracy>=0.98`. The metric is a dotted path in `eval --json`."""

    metric: str
    comparison: str
    bound: float


def parse_requirement(text: str) -> Requirement:
    """Parse the argument of `--require`. The bound may be a percentage."""
    match = _REQUIREMENT_PATTERN.fullmatch(text)
    if not match:
        raise InputError(f"--require {text}: should be like 'accuracy>=0.98', in quotes")
    bound = float(match["bound"])
    return Requirement(
        match["metric"], match["comparison"], bound / 100 if match["percent"] else bound
    )


def list_unmet_requirements(
    requirements: Sequence[Requirement], metrics: Mapping[str, Any]
) -> list[str]:
    """Return a message for each requirement that the output of `eval --json` does not meet.

    Raises:
        InputError: If a requirement names an unknown metric.
    """
    values = _flatten_numbers(metrics)
    scope = ""
    if "unseen" in metrics:
        # Training samples would inflate a metric, so only the other samples count.
        unaffected_values = {
            key: value
            for key, value in values.items()
            if key.startswith(("seen_in", "unseen.", "against."))
        }
        unseen_values = _flatten_numbers(metrics["unseen"] or {})
        values = dict.fromkeys(values) | unseen_values | unaffected_values
        scope = " on the samples that were not trained on"

    messages = []
    for metric, comparison, bound in requirements:
        if metric not in values:
            raise InputError(
                f"--require: there is no metric '{metric}'; {suggest_name(metric, values)}"
            )
        value = values[metric]
        if value is None or not COMPARISONS[comparison](value, bound):
            actual = "not measurable" if value is None else value
            messages.append(f"{metric}{comparison}{bound:g} is required, but it is {actual}{scope}")
    return messages


def _flatten_numbers(metrics: Mapping[str, Any], prefix: str = "") -> dict[str, float | None]:
    """Return the numeric and the null values of nested JSON objects, by dotted path."""
    values: dict[str, float | None] = {}
    for key, value in metrics.items():
        if isinstance(value, dict):
            values |= _flatten_numbers(value, f"{prefix}{key}.")
        elif value is None or isinstance(value, int | float):
            values[prefix + key] = value
    return values
