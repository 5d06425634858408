"""The text form of the commands' results."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nntrain.cli.streams import quote_path
from nntrain.config.yaml_io import dump_yaml
from nntrain.models.comparison import ModelComparison
from nntrain.models.evaluation_result import EvaluationResult
from nntrain.tasks.definition import get_task
from nntrain.tasks.presenter import Presenter
from nntrain.training.run_directory import SUSPECTS_FILE
from nntrain.utils.formatting import (
    MAX_LISTED_CLASSES,
    format_list,
    format_percent,
    format_shape,
    format_table,
)

if TYPE_CHECKING:
    from nntrain.experiments.run import Run, TrainingScore
    from nntrain.experiments.sweep.result import SweepResult
    from nntrain.training.gradcheck.report import GradientReport

SIGNIFICANCE_LEVEL = 0.05
MAX_EXAMPLE_CHANGES = 5


def format_run(run: "Run") -> str:
    """Summarize a finished fit, and suggest the next commands."""
    presenter = get_task(run.task).presenter
    held_out = run.results.held_out
    lines = [
        f"trained {run.steps:,} steps in {run.seconds:.1f} s, "
        f"and kept the model of step {run.best_step:,}: {run.checkpoint}",
        _format_training_score(run.results.train, presenter),
        *(format_evaluation(result, run.task, detailed=False) for result in held_out.values()),
    ]
    if "folds" in held_out:
        lines.append(
            f"probable label errors are listed in {run.checkpoint.with_name(SUSPECTS_FILE)}"
        )
    directory = quote_path(run)
    data_argument = "" if "validation" in held_out or "test" in held_out else " --data SOURCE"
    lines += [
        "next:",
        f"  nntrain eval --checkpoint {directory}{data_argument}",
        f"  nntrain predict --checkpoint {directory} {presenter.predict_example}",
        f"  nntrain report {directory}",
    ]
    return "\n".join(lines)


def _format_training_score(score: "TrainingScore", presenter: Presenter) -> str:
    text = f"train split: {score.sample_count:,} samples scored"
    for key, title in presenter.metric_titles.items():
        if score.metrics.get(key) is not None:
            return f"{text}, {title} {format_percent(score.metrics[key])}"
    return text


def format_sweep(result: "SweepResult") -> str:
    """Show a sweep's ranked trials and the best trial's test result."""
    best_trial = result.trials[0]
    rows = [["trial", f"validation {result.metric_name}", *best_trial.params]]
    for trial in result.trials:
        outcome = trial.state if trial.score is None else f"{trial.score:.4f}"
        values = [dump_yaml(value, inline=True) for value in trial.params.values()]
        rows.append([str(trial.number), outcome, *values])
    lines = [
        format_table(rows, ">>" + "<" * len(best_trial.params)),
        f"the best is {best_trial.run}",
    ]
    if result.best_test_result is not None:
        lines.append(format_evaluation(result.best_test_result, result.task, detailed=False))
    lines += [
        "next:",
        f"  nntrain fit {quote_path(result.best_config_path)}",
        f"  nntrain report {quote_path(result.directory)}",
    ]
    return "\n".join(lines)


def format_evaluation(result: EvaluationResult, task_name: str, *, detailed: bool) -> str:
    """Show what was evaluated, any overlap with the training run, and the task's metrics."""
    presenter = get_task(task_name).presenter
    summary = presenter.format_metrics(result.metrics, detailed=detailed)
    lines = [f"{_describe_data(result)}: {result.sample_count:,} samples{summary.title_suffix}"]
    if result.seen_in_training:
        lines.append(
            f"  {result.seen_in_training:,} of them are training samples, or duplicates of one"
        )
    if result.seen_in_validation:
        lines.append(
            f"  {result.seen_in_validation:,} of them are validation samples too, "
            "which selected the model"
        )
    lines += summary.lines
    if result.unseen is not None:
        unseen_summary = presenter.format_metrics(result.unseen.metrics, detailed=False)
        if detailed:
            lines.append("")
        lines.append(
            f"the {result.unseen.sample_count:,} unseen samples{unseen_summary.title_suffix}:"
        )
        lines += unseen_summary.lines
    if result.comparison is not None:
        lines += _format_comparison(result.comparison, presenter)
    return "\n".join(lines)


def _describe_data(result: EvaluationResult) -> str:
    if result.fold_count is not None:
        return f"{result.fold_count} folds, each scored by a model trained on the others"
    if result.data_name in ("validation", "test"):
        return f"{result.data_name} split"
    return result.data_name


def _format_comparison(comparison: ModelComparison, presenter: Presenter) -> list[str]:
    titles = {"accuracy": "accuracy", **presenter.metric_titles}
    rows = [
        (
            title,
            format_percent(comparison.new_metrics[key]),
            format_percent(comparison.old_metrics[key]),
        )
        for key, title in titles.items()
        if key in comparison.new_metrics
    ]
    if comparison.p_value >= SIGNIFICANCE_LEVEL:
        conclusion = "the difference is not significant"
    elif comparison.fixed_count > comparison.broken_count:
        conclusion = "this model is better"
    else:
        conclusion = "the other model is better"
    lines = [
        "",
        f"against the other model, on {comparison.sample_count:,} samples that neither trained on:",
        format_table([("", "this", "the other"), *rows], "<>>"),
        f"  {comparison.fixed_count:,} fixed and {comparison.broken_count:,} broken: "
        f"p = {comparison.p_value:.2g}, so {conclusion}",
    ]
    if comparison.new_only_classes:
        lines.append(
            f"  only this model has the classes {format_list(comparison.new_only_classes)}"
        )
    if comparison.old_only_classes:
        lines.append(f"  only the other has the classes {format_list(comparison.old_only_classes)}")
    changes = {"fixed": comparison.fixed_samples, "broken": comparison.broken_samples}
    for kind, samples in changes.items():
        examples = [
            (sample.name, f"{sample.old!r} → {sample.new!r}", f"labeled {sample.label!r}")
            for sample in samples[:MAX_EXAMPLE_CHANGES]
        ]
        if examples:
            lines += [f"{kind}, for example:", format_table(examples, "<<<")]
    return lines


def format_gradient_report(report: "GradientReport") -> str:
    """Show the gradient check's result for each tensor."""
    rows = [("tensor", "numerical", "analytical", "error", "float32", "")]
    for tensor in report.tensors:
        rows.append(
            (
                tensor.name,
                f"{tensor.numerical:.9g}",
                f"{tensor.analytical:.9g}",
                f"{tensor.error:.0e}",
                f"{tensor.float32_error:.0e}",
                "ok" if tensor.passed else "FAILED",
            )
        )
    tensor_count = len(report.tensors)
    failed_count = sum(not tensor.passed for tensor in report.tensors)
    if failed_count:
        conclusion = f"{failed_count} of {tensor_count} tensors FAILED"
    else:
        conclusion = f"all {tensor_count} tensors passed"
    return f"{format_table(rows, '<>>>><')}\n{conclusion}"


def format_description(description: Mapping[str, Any]) -> str:
    """Show the JSON form of what `inspect` found, as one line per key."""
    lines = []
    for key, value in description.items():
        if key == "layers":
            rows = [
                (row["layer"], format_shape(row["shape"]), f"{row['parameters']:,}")
                for row in value
            ]
            lines += ["", format_table([("layer", "output", "parameters"), *rows], "<>>"), ""]
        elif key == "classes":
            lines.append(f"classes: {_format_classes(value)}")
        elif value is not None and value != []:
            lines.append(f"{key.replace('_', ' ')}: {_format_value(key, value)}")
    return "\n".join(lines)


def _format_classes(classes: dict[str, int] | list[str]) -> str:
    if not classes:
        return "no labels"
    if isinstance(classes, dict):
        classes = [f"{name} ({sample_count:,})" for name, sample_count in classes.items()]
    return f"{len(classes):,}: {format_list(classes, MAX_LISTED_CLASSES)}"


def _format_value(key: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_format_value(name, item)}" for name, item in value.items())
    if isinstance(value, list):
        if key.endswith("shape"):
            return format_shape(value)
        separator = " to " if key == "range" else "; "
        return separator.join(_format_value("", item) for item in value)
    if type(value) is int:
        return f"{value:,}"
    return f"{value:g}" if isinstance(value, float) else str(value)
