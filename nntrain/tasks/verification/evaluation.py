"""Measuring a verification model on labeled data."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import override

from nntrain.data.datasets import Dataset, PairDataset
from nntrain.data.pair_samplers import BatchPairs
from nntrain.metrics.retrieval import FULL_BUDGET, EmbeddingComparison, PairCounts
from nntrain.metrics.trials import Trials
from nntrain.metrics.verification import PairDistances
from nntrain.models.comparison import SampleResults
from nntrain.models.evaluator import Evaluator
from nntrain.models.state import ModelState
from nntrain.nn.inference import InferenceEngine
from nntrain.nn.losses.embedding import PairLoss, TripletLoss
from nntrain.tasks.verification import pairing, sample_results
from nntrain.tasks.verification.distances import compare_listed_pairs, measure_distances
from nntrain.tasks.verification.embedding import compute_embeddings
from nntrain.tasks.verification.gallery import Gallery
from nntrain.tasks.verification.head import VerificationHead
from nntrain.tasks.verification.results import VerificationRates, VerifierMetrics, compute_rates
from nntrain.utils.arrays import Array, split_into_blocks
from nntrain.utils.errors import InputError
from nntrain.utils.rng import RandomStream, create_rng

# The triplet loss is defined per batch, so it is measured on one batch of at most this size.
TRIPLET_BATCH_SIZE = 256
# Bounds the temporary arrays of the pair loss.
LOSS_BLOCK_SIZE = 2**16
# A blank image is placed at least this many times farther out than any real embedding. The radius
# varies over so many steps, so that blank images are far from each other even in one dimension.
BLANK_MIN_RADIUS_FACTOR = 4
BLANK_RADIUS_STEPS = 50


class VerificationEvaluator(Evaluator[VerificationHead]):
    """The evaluator of a verification model. Its outputs are `[samples, dimensions]` embeddings."""

    def __init__(self, model: ModelState[VerificationHead], gallery: Gallery | None = None) -> None:
        super().__init__(model)
        self._gallery = gallery
        self._head = model.head
        self._metric = model.head.loss.metric

    @override
    def compute_outputs(self, dataset: Dataset, engine: InferenceEngine) -> Array:
        get_inputs = dataset.create_input_getter()
        embeddings = compute_embeddings(self.model, engine, len(dataset), get_inputs)
        is_blank = self.model.preprocessor.detect_blanks(len(dataset), get_inputs, dataset.outlines)
        return _move_blanks_away(embeddings, is_blank) if is_blank.any() else embeddings

    @override
    def compute_metrics(self, dataset: Dataset, outputs: Array) -> VerifierMetrics:
        class_count, seen_class_count = self._count_classes(dataset)
        metrics = VerifierMetrics(
            class_count=class_count, seen_class_count=seen_class_count, distance_metric=self._metric
        )
        if self._gallery is not None:
            identification = self._gallery.measure_identification(outputs, dataset)
            metrics = replace(metrics, identification=identification)
        if all(pairing.count_pairs(dataset)):
            metrics = self._add_pair_metrics(metrics, dataset, outputs)
        if self._head.reference_count > 1:
            metrics = self._add_reference_metrics(metrics, dataset, outputs)
        return metrics

    @override
    def compute_sample_results(self, dataset: Dataset, outputs: Array) -> SampleResults:
        if self._gallery is None:
            pairing.require_both_pair_kinds(
                dataset, "the data that the models can be compared on", "specify more with --data"
            )
        if isinstance(dataset, PairDataset):
            threshold = self._head.threshold
            return sample_results.predict_listed_pairs(dataset, outputs, self._metric, threshold)
        if self._gallery is not None:
            return sample_results.predict_from_gallery(dataset, outputs, self._gallery)
        return sample_results.predict_from_neighbors(dataset, outputs, self._metric)

    @override
    def check_dataset(self, dataset: Dataset, origin: str) -> Dataset:
        if self._gallery is None:
            fix = "add samples, or specify a --gallery to compare them with"
            pairing.require_both_pair_kinds(dataset, origin, fix)
        return dataset

    @override
    def find_unfair_samples(self, dataset: Dataset, models: Sequence[ModelState[Any]]) -> Array:
        if isinstance(dataset, PairDataset):
            return super().find_unfair_samples(dataset, models)
        # Having been trained on an identity helps as much as having been trained on the sample.
        is_trained = np.array(
            [model.manifest.is_trained_class(dataset.classes) for model in models]
        )
        is_unfair_class = np.asarray(is_trained.any(axis=0) & ~is_trained.all(axis=0))
        return np.asarray(is_unfair_class[dataset.labels])

    def _count_classes(self, dataset: Dataset) -> tuple[int, int]:
        """Return the number of identities, and the number of those that were trained on."""
        dataset = dataset.select(np.flatnonzero(~dataset.is_forgery))
        trained_classes = set(self.model.classes)
        if isinstance(dataset, PairDataset):
            classes = _name_listed_identities(dataset, trained_classes)
        else:
            classes = list(dataset.count_classes())
            trained_classes |= {dataset.classes[label] for label in dataset.labels[dataset.seen]}
        is_inherited = self.model.manifest.is_trained_class(classes)
        trained_classes |= set(itertools.compress(classes, is_inherited))
        return len(classes), len(trained_classes.intersection(classes))

    def _add_pair_metrics(
        self, metrics: VerifierMetrics, dataset: Dataset, embeddings: Array
    ) -> VerifierMetrics:
        distances = measure_distances(embeddings, dataset, self._metric, FULL_BUDGET)
        comparison, forgery_trials = distances
        if comparison is not None:
            stored_count = len(comparison.distances.genuine) + len(comparison.distances.impostor)
            # Identities are the independent units only if the model has not been trained on them.
            has_new_identities = metrics.seen_class_count < metrics.class_count
            metrics = replace(
                metrics,
                rates=self._compute_identity_rates(
                    comparison, dataset, embeddings, with_intervals=has_new_identities
                ),
                retrieval=comparison.retrieval,
                query_count=comparison.query_count,
                is_binned=stored_count < sum(comparison.pair_counts),
            )
        if comparison is not None and forgery_trials is None:
            genuine_samples = dataset.select(np.flatnonzero(~dataset.is_forgery))
            return replace(
                metrics,
                loss=self._compute_identity_loss(comparison, dataset, embeddings),
                is_sampled=sum(comparison.pair_counts) < sum(pairing.count_pairs(genuine_samples)),
            )
        forgery_distances = distances.get_primary_distances()
        return replace(
            metrics,
            rates=compute_rates(forgery_distances, self._head.threshold, forgery_trials),
            identity_rates=metrics.rates,
            forgery_count=int(dataset.is_forgery.sum()),
            loss=self._compute_forgery_loss(forgery_distances, dataset, embeddings),
        )

    def _compute_identity_rates(
        self,
        comparison: EmbeddingComparison,
        dataset: Dataset,
        embeddings: Array,
        *,
        with_intervals: bool,
    ) -> VerificationRates:
        trials = None
        if with_intervals:
            trials = pairing.measure_identity_pairs(embeddings, dataset, self._metric)
        rates = compute_rates(comparison.distances, self._head.threshold, trials)
        # The stored distances may be quantiles, so they do not give the true counts.
        return replace(rates, pair_counts=comparison.pair_counts)

    def _compute_identity_loss(
        self, comparison: EmbeddingComparison, dataset: Dataset, embeddings: Array
    ) -> float | None:
        loss = self._head.loss
        if isinstance(loss, PairLoss):
            return _compute_pair_loss(
                loss, comparison.distances, comparison.pair_counts, embeddings
            )
        if isinstance(loss, TripletLoss) and not isinstance(dataset, PairDataset):
            batch_size = min(len(dataset), TRIPLET_BATCH_SIZE)
            batch = BatchPairs().create_sampler(dataset, batch_size, seed=0)(0)
            return loss.score(embeddings[batch.indices], batch.targets).value
        return None

    def _compute_forgery_loss(
        self, distances: PairDistances, dataset: Dataset, embeddings: Array
    ) -> float | None:
        """Return the mean loss of all listed pairs, or else of the pairs within each identity."""
        loss = self._head.loss
        if not isinstance(loss, PairLoss):
            return None
        if isinstance(dataset, PairDataset):
            distances = compare_listed_pairs(embeddings, dataset, self._metric).distances
        pair_counts = PairCounts(len(distances.genuine), len(distances.impostor))
        return _compute_pair_loss(loss, distances, pair_counts, embeddings)

    def _add_reference_metrics(
        self, metrics: VerifierMetrics, dataset: Dataset, embeddings: Array
    ) -> VerifierMetrics:
        """Replace the rates of single pairs with the rates against sets of references."""
        reference_count = self._head.reference_count
        calibration = self._head.calibration
        genuine_variance = calibration.genuine_variance if calibration else None
        trials = pairing.measure_reference_trials(
            embeddings, dataset, self._metric, reference_count, genuine_variance
        )
        if trials is None or trials.is_genuine.all():
            raise InputError(
                f"--references {reference_count}: no class has more genuine samples than that; "
                "use a smaller number"
            )
        forgery_rates = self._compute_trial_rates(trials, trials.is_forgery)
        identity_rates = self._compute_trial_rates(trials, ~trials.is_forgery)
        metrics = replace(metrics, reference_count=reference_count, is_binned=False)
        if forgery_rates is None:
            return replace(metrics, rates=identity_rates)
        return replace(
            metrics,
            rates=forgery_rates,
            identity_rates=identity_rates,
            forgery_count=int(dataset.is_forgery.sum()),
        )

    def _compute_trial_rates(self, trials: Trials, mask: Array) -> VerificationRates | None:
        """Return the rates against the impostor trials in `mask`, or None if there are none."""
        selected = trials.select(trials.is_genuine | mask)
        if selected.is_genuine.all():
            return None
        return compute_rates(selected.to_pair_distances(), self._head.threshold, selected)


def _move_blanks_away(embeddings: Array, is_blank: Array) -> Array:
    """Move each blank image far from all other samples, since it must match no identity."""
    directions = create_rng(0, RandomStream.METRICS).normal(size=embeddings[is_blank].shape)
    radius_factors = BLANK_MIN_RADIUS_FACTOR + np.arange(len(directions)) % BLANK_RADIUS_STEPS
    radii = radius_factors * np.linalg.norm(embeddings, axis=1).max()
    moved = embeddings.copy()
    moved[is_blank] = directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
    return moved


def _name_listed_identities(dataset: PairDataset, trained_classes: set[str]) -> list[str]:
    """Name each identity of a pair list, after a training class if its directory has that name."""
    names_by_label: dict[int, str] = {}
    for sample_name, label in zip(dataset.names, dataset.labels, strict=True):
        directories = Path(sample_name).parent.parts
        path_suffixes = ("/".join(directories[start:]) for start in range(len(directories)))
        matches = (suffix for suffix in path_suffixes if suffix in trained_classes)
        names_by_label[label] = next(matches, names_by_label.get(label, dataset.classes[label]))
    return list(dict.fromkeys(names_by_label.values()))


def _compute_pair_loss(
    loss: PairLoss, distances: PairDistances, pair_counts: PairCounts, embeddings: Array
) -> float:
    """Return the mean loss of all pairs, of which `distances` may hold only quantiles."""
    # The cost functions take squared Euclidean distances.
    exponent = 2 if loss.metric == "euclidean" else 1
    cost_functions = (loss.compute_genuine_cost, loss.compute_impostor_cost)
    total = 0.0
    for compute_cost, values, pair_count in zip(
        cost_functions, distances, pair_counts, strict=True
    ):
        for block in split_into_blocks(len(values), LOSS_BLOCK_SIZE):
            costs, _ = compute_cost(values[block] ** exponent, embeddings.shape[1])
            total += float(costs.sum()) * pair_count / len(values)
    return total / sum(pair_counts)
