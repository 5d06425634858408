"""Generic defaults, task defaults and the user's values are merged key by key."""

from dataclasses import replace

import pytest

from nntrain.config.loading import load_config
from nntrain.config.resolver import (
    FULL_BATCH_STEPS,
    TaskDefaults,
    inherit_partial_sections,
    resolve_config,
)
from nntrain.config.schema import Config, EmbeddingSection
from nntrain.data.augmentation import Augmentation
from nntrain.data.data_section import ResolvedDataSection
from nntrain.data.pair_samplers import BatchPairs
from nntrain.tasks.definition import TASK_SCHEMAS

DATA_SECTION = ResolvedDataSection(
    train="mnist-5k", validation=0.1, test=0.1, split="rows", scale="unit"
)
CLASSIFY_DEFAULTS = TaskDefaults(
    layers=[{"dense": 8}],
    batch_size=32,
    steps=500,
    augment=Augmentation(rotate=10, shift=0.1),
    loss={"name": "softmax", "label_smoothing": 0.1, "balanced": True},
    optimizer={"lr": 2e-3},
    average=0.3,
)
SIAMESE_DEFAULTS = replace(
    CLASSIFY_DEFAULTS,
    loss={"name": "triplet"},
    pairs=BatchPairs(),
    embedding=EmbeddingSection(mirror=True, whiten=True),
)
EPOCH_SIZE = 1000


def load_sections(overrides=None, task="classify", **sections):
    config, _ = load_config(
        {"task": task, "data": {"train": "mnist-5k"}, **sections}, TASK_SCHEMAS, overrides
    )
    return config


def resolve_sections(overrides=None, task="classify", *, is_resumed=False, **sections):
    return resolve_config(
        load_sections(overrides, task, **sections),
        CLASSIFY_DEFAULTS if task == "classify" else SIAMESE_DEFAULTS,
        DATA_SECTION,
        epoch_size=EPOCH_SIZE,
        core_count=3,
        is_resumed=is_resumed,
    )


def test_task_defaults_override_generic_defaults():
    config = resolve_sections()
    assert config.optimizer.lr == 2e-3
    assert config.optimizer.weight_decay == 0.02
    assert config.schedule.to_dict() == {"name": "cosine", "warmup": 0.1}
    assert config.train.steps == 500
    assert config.train.threads == 3
    assert config.model.layers[0].units == 8


@pytest.mark.parametrize(
    ("task", "section", "key", "value"),
    [
        ("classify", "optimizer", "weight_decay", 0),
        ("classify", "schedule", "warmup", 0.2),
        ("classify", "loss", "l2", 0.5),
        ("classify", "augment", "rotate", 5),
        ("classify", "train", "batch_size", 16),
        ("siamese", "loss", "margin", 0.3),
        ("siamese", "pairs", "per_class", 8),
        ("siamese", "embedding", "mirror", False),
    ],
)
def test_override_changes_only_its_key(task, section, key, value):
    expected = resolve_sections(task=task).to_dict()
    expected[section][key] = value
    assert resolve_sections({f"{section}.{key}": value}, task).to_dict() == expected


def test_section_without_name_keeps_task_defaults():
    assert resolve_sections(optimizer={"weight_decay": 0}).optimizer.lr == 2e-3


def test_name_starts_section_from_component_defaults():
    config = resolve_sections(optimizer="adam", loss="softmax")
    assert config.optimizer.lr == 1e-3
    assert config.optimizer.weight_decay == 0
    assert config.loss.label_smoothing == 0


def test_named_loss_takes_default_for_unset_option():
    assert resolve_sections(loss="sigmoid").loss.balanced is True
    assert resolve_sections(loss={"name": "sigmoid", "balanced": False}).loss.balanced is False


def test_zero_option_of_another_loss_is_ignored():
    assert resolve_sections({"loss.forgeries": 0}, "siamese").loss.name == "triplet"


@pytest.mark.parametrize(
    ("overrides", "sections"),
    [
        ({}, {"augment": {"rotate": 5}}),
        ({"augment": {"rotate": 5}}, {}),
        ({"augment.rotate": 5}, {"augment": {"rotate": 20}}),
        ({"augment.rotate": 5}, {"augment": False}),
    ],
)
def test_key_missing_from_augment_mapping_is_zero(overrides, sections):
    augmentation = resolve_sections(overrides, **sections).augment
    assert augmentation.to_dict() == Augmentation(rotate=5).to_dict()


def test_override_to_zero_keeps_other_augmentations():
    augmentation = resolve_sections({"augment.rotate": 0}).augment
    assert augmentation.to_dict() == Augmentation(shift=0.1).to_dict()


def test_full_batch_optimizer_disables_stochastic_defaults():
    config = resolve_sections(optimizer="lbfgs")
    assert config.train.batch_size == EPOCH_SIZE
    assert config.train.steps == FULL_BATCH_STEPS
    assert config.train.average is None
    assert config.schedule.name == "constant"
    assert not config.augment


def test_batch_size_is_bounded_and_rounded():
    assert resolve_sections(train={"batch_size": 5000}).train.batch_size == EPOCH_SIZE
    config = resolve_sections(task="siamese", pairs="random", train={"batch_size": 33})
    assert config.train.batch_size == 32


def test_epochs_replace_default_steps():
    assert resolve_sections(train={"epochs": 2}).train.steps is None


def test_resumed_run_does_not_gain_weight_averaging():
    assert resolve_sections().train.average == 0.3
    assert resolve_sections(is_resumed=True).train.average is None


def test_partial_sections_inherit_saved_values():
    saved_config = resolve_sections(
        optimizer={"name": "adam", "lr": 0.5}, loss="softmax", augment={"shear": 0.2}
    )
    config = load_sections({"optimizer.weight_decay": 0.1, "loss.l2": 1, "augment.rotate": 5})
    config = inherit_partial_sections(config, Config.model_validate(saved_config.to_dict()))
    assert config.optimizer.lr == 0.5
    assert config.optimizer.weight_decay == 0.1
    assert config.loss.label_smoothing == 0
    assert config.augment.to_dict() == Augmentation(rotate=5, shear=0.2).to_dict()


def test_resolved_config_resolves_to_itself():
    config = resolve_sections(task="siamese")
    user_config = config.to_user_config()
    user_config = user_config.replace(train=user_config.train.replace(threads=None))
    resolved_again = resolve_config(
        user_config, SIAMESE_DEFAULTS, DATA_SECTION, epoch_size=EPOCH_SIZE, core_count=3
    )
    assert resolved_again.to_dict() == config.to_dict()
