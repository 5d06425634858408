"""The work after the last step: the model is calibrated and saved, and only then tested."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from nntrain.experiments.cross_validation import compute_out_of_fold_outputs
from nntrain.experiments.run import RunResults, TrainingScore
from nntrain.experiments.suspect_labels import write_suspect_labels
from nntrain.models.checkpoint import write_checkpoint
from nntrain.models.checkpoint_file import BEST_CHECKPOINT
from nntrain.models.evaluation_result import EvaluationResult
from nntrain.models.model import AnyModel
from nntrain.parallel.pool import WorkerPool
from nntrain.tasks.calibrator import EvaluationOutputs
from nntrain.tasks.definition import get_task
from nntrain.training.run_directory import SUSPECTS_FILE
from nntrain.training.setup import TrainingSetup

# The statistics use this fraction of the number of samples that training processed, which keeps
# their cost small relative to the run.
STATISTICS_FRACTION = 0.05
# A short run still gets as many samples as this many multiply-adds allow, within the two bounds.
STATISTICS_MULTIPLY_ADDS = 2e10
MIN_STATISTICS_SAMPLES = 100
MAX_GUARANTEED_STATISTICS_SAMPLES = 1_000


def finalize_model(
    model: AnyModel,
    setup: TrainingSetup,
    run_directory: Path,
    pool: WorkerPool,
    note: Callable[[str], None],
    *,
    evaluate_test: bool,
) -> RunResults:
    """Fit the model's statistics and thresholds, save it as best.h5, and measure it.

    Args:
        model: The model with the best weights of the run.
        setup: The run's config and data.
        run_directory: The run directory, which also contains any folds.
        pool: The workers for inference.
        note: Receives what the calibration shows about the data.
        evaluate_test: False leaves the test split unseen, as a sweep's trials must.
    """
    calibrator = get_task(setup.config.task).calibrator
    splits = setup.held_out_splits
    training = _fit_statistics(model, setup, pool)
    model = training.model
    results = {}
    # The outputs of models on samples that they were not trained on.
    unseen_outputs = []

    if setup.config.data.is_cross_validated:
        folds = compute_out_of_fold_outputs(setup, run_directory, pool)
        metrics, head = calibrator.calibrate_on_folds(model, folds)
        model = model.with_head(head)
        results["folds"] = EvaluationResult(
            data_name="folds",
            fold_count=len(folds),
            sample_count=sum(len(fold.dataset) for fold in folds),
            metrics=metrics,
        )
        unseen_outputs += folds

    if "validation" in splits:
        dataset = splits["validation"]
        outputs = model.create_evaluator().run_model(dataset, pool)
        # Untrained weights from the course must reproduce the course's outputs, uncalibrated.
        if setup.total_steps or not setup.config.model.has_matlab_weights:
            head = calibrator.calibrate_head(EvaluationOutputs(model, dataset, outputs), training)
            model = model.with_head(head)
        evaluator = model.create_evaluator()
        results["validation"] = evaluator.score_outputs("validation", dataset, outputs)
        unseen_outputs.append(EvaluationOutputs(model, dataset, outputs))

    for message in calibrator.list_calibration_notes(model.head):
        note(message)
    write_checkpoint(run_directory / BEST_CHECKPOINT, model)

    if evaluate_test and "test" in splits:
        dataset = splits["test"]
        evaluator = model.create_evaluator()
        outputs = evaluator.run_model(dataset, pool)
        results["test"] = evaluator.score_outputs("test", dataset, outputs)
        unseen_outputs.append(EvaluationOutputs(model, dataset, outputs))

    if setup.config.data.is_cross_validated:
        suspects = write_suspect_labels(run_directory / SUSPECTS_FILE, model.head, unseen_outputs)
        write_checkpoint(run_directory / BEST_CHECKPOINT, model.with_metadata(suspects=suspects))
    return RunResults(train=_score_training_samples(training), held_out=results)


def _fit_statistics(model: AnyModel, setup: TrainingSetup, pool: WorkerPool) -> EvaluationOutputs:
    """Return the model with its statistics, and its outputs for the samples behind them."""
    calibrator = get_task(setup.config.task).calibrator
    processed_count = setup.total_steps * setup.config.train.batch_size
    guaranteed_count = np.clip(
        STATISTICS_MULTIPLY_ADDS / (1 + model.network.multiply_add_count),
        MIN_STATISTICS_SAMPLES,
        MAX_GUARANTEED_STATISTICS_SAMPLES,
    )
    max_count = int(max(guaranteed_count, STATISTICS_FRACTION * processed_count))
    dataset = calibrator.select_statistics_samples(setup.splits["train"], max_count)
    dataset = model.create_evaluator().prepare_dataset(dataset)
    statistics, outputs = calibrator.fit_statistics(model, model.create_engine(pool), dataset)
    return EvaluationOutputs(replace(model, statistics=statistics), dataset, outputs)


def _score_training_samples(training: EvaluationOutputs) -> TrainingScore:
    model, dataset, outputs = training
    metrics = model.create_evaluator().compute_metrics(dataset, outputs).to_dict()
    keys = ("loss", "cost", *get_task(model.head.task_name).presenter.metric_titles)
    return TrainingScore(len(dataset), {key: metrics[key] for key in keys if key in metrics})


def find_below_chance_result(results: RunResults, setup: TrainingSetup) -> str | None:
    """Describe the first held-out split whose score is significantly worse than chance, if any."""
    calibrator = get_task(setup.config.task).calibrator
    for name, dataset in setup.held_out_splits.items():
        if name not in results.held_out:
            continue
        independent_units = dataset.duplicate_ids if dataset.groups is None else dataset.groups
        value = calibrator.describe_below_chance(
            results.held_out[name].metrics, len(np.unique(independent_units))
        )
        if value:
            return f"{value} on the {name} split is worse than chance"
    return None
