"""Loading, overriding and validating configs."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nntrain
from nntrain.config.loading import load_config
from nntrain.config.overrides import parse_overrides
from nntrain.config.validation import TASK_SPECIFIC_KEYS
from nntrain.config.yaml_io import dump_yaml
from nntrain.tasks.definition import TASK_SCHEMAS
from nntrain.utils.errors import InputError
from tests.support.configs import create_tiny_config, write_config

MINIMAL_CONFIG = "task: classify\ndata: {train: mnist-5k}\n"
VOCABULARY = [
    *("task", "classify", "siamese", "data", "train", "model", "layers"),
    *("conv", "dense", "name", "adam", "loss", "path", "augment", "sweep"),
]
SCALARS = (
    st.none() | st.booleans() | st.integers(-5, 5) | st.floats(-2, 2) | st.sampled_from(VOCABULARY)
)
NESTED_VALUES = st.recursive(
    SCALARS,
    lambda children: (
        st.lists(children, max_size=3)
        | st.dictionaries(st.sampled_from(VOCABULARY), children, max_size=4)
    ),
    max_leaves=12,
)
SECTIONS = st.dictionaries(
    st.sampled_from([*VOCABULARY, "optimizer", "pairs"]), NESTED_VALUES, max_size=2
)


def load_text(text, *assignments):
    Path("config.yaml").write_text(text, encoding="utf-8")
    config, _ = load_config("config.yaml", TASK_SCHEMAS, parse_overrides(assignments))
    return config


def get_error_message(text, *assignments):
    with pytest.raises(InputError) as error_info:
        load_text(text, *assignments)
    return str(error_info.value)


def test_scientific_notation_is_a_number():
    assert load_text(MINIMAL_CONFIG + "optimizer: {name: adam, lr: 1e-3}").optimizer.lr == 0.001
    assert load_text(MINIMAL_CONFIG, "optimizer.lr=2e-3").optimizer.options == {"lr": 0.002}


def test_duplicate_key_error_names_both_lines():
    message = get_error_message(MINIMAL_CONFIG + "train:\n  epochs: 1\n  epochs: 2\n")
    assert "line 4 and again on line 5" in message


def test_class_names_are_not_converted():
    config = load_text(
        "task: classify\n"
        "data:\n"
        "  train: {path: x, classes: [no, 010, null, 1e3], rename: {01: true}}"
    )
    assert config.data.train.classes == ("no", "010", "null", "1e3")
    assert config.data.train.rename == {"01": "true"}
    assert load_text(dump_yaml(config.to_dict())).data.train == config.data.train


def test_reports_all_errors_with_lines_and_suggestions():
    lines = get_error_message(
        MINIMAL_CONFIG
        + "trian: {}\n"
        + "schedule: cosin\n"
        + "model:\n"
        + "  layers:\n"
        + "    - conv: {filter: 3, kernel: 0}\n"
        + "    - rleu\n"
    ).splitlines()
    assert "line 3: trian" in lines[0]
    assert "'train'" in lines[0]
    assert "line 4: schedule" in lines[1]
    assert "'cosine'" in lines[1]
    conv_errors = "\n".join(line for line in lines if "line 7" in line)
    assert "'filters'" in conv_errors
    assert "conv.kernel" in conv_errors
    assert "line 8" in lines[-1]
    assert "'relu'" in lines[-1]


def test_reports_errors_in_sections_without_name_together():
    text = MINIMAL_CONFIG + "optimizer: {rl: 1}\nloss: {label_smoothing: 2}\nseed: -1\n"
    lines = get_error_message(text).splitlines()
    assert len(lines) == 3
    assert "line 3: optimizer.rl: unknown key" in lines[0]
    assert "line 4: loss.label_smoothing" in lines[1]
    assert "line 5: seed" in lines[2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model: {init: {uniform: 0}}", "all-zero"),
        ("loss: contrastive", "not a loss for task"),
        ("pairs: random", "siamese only"),
        ("train: {steps: 1, epochs: 1}", "keep one"),
        ("train: {epochs: true}", "integer"),
        ("optimizer: lbfgs\naugment: {rotate: 5}", "same loss at every step"),
        ("train:\n\tsteps: 1", "not tabs"),
    ],
)
def test_rejects_invalid_config(text, expected):
    assert expected in get_error_message(MINIMAL_CONFIG + text)


def test_valid_config_looks_up_only_its_task():
    tasks = dict.fromkeys(TASK_SCHEMAS) | {"classify": TASK_SCHEMAS["classify"]}
    config, _ = load_config({"task": "classify", "data": {"train": "x"}, "loss": "sigmoid"}, tasks)
    assert config.loss.name == "sigmoid"


def test_layer_shape_error_names_its_line(cli):
    model = "model:\n  layers:\n    - max_pool: 8\n    - conv: {filters: 2, kernel: 5}\n"
    Path("config.yaml").write_text(MINIMAL_CONFIG + model)
    message = cli.run_error("fit", "config.yaml")
    assert "line 6: model.layers[1]: conv: a 5×5 kernel does not fit its 3×3" in message


def test_overrides_replace_names_lengths_and_list_items():
    text = (
        MINIMAL_CONFIG
        + "optimizer: {name: sgd, momentum: 0.9}\n"
        + "train: {epochs: 3}\n"
        + "model: {layers: [{dense: 4}]}"
    )
    config = load_text(
        text, "optimizer.lr=0.5", "optimizer.name=adam", "train.steps=7", "model.layers.0.dense=9"
    )
    assert config.optimizer.name == "adam"
    assert config.optimizer.lr == 0.5
    assert config.train.steps == 7
    assert config.train.epochs is None
    assert config.model.layers[0].units == 9
    assert get_error_message(text, "optimizer.rl=1").startswith("--set: optimizer.rl")


def test_overriding_backbone_name_keeps_its_options():
    text = MINIMAL_CONFIG + "model: {backbone: {name: resnet18, frozen: 2}}"
    backbone = load_text(text, "model.backbone.name=resnet34").model.backbone
    assert backbone.name == "resnet34"
    assert backbone.frozen == 2


def test_paths_are_relative_to_their_origin(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/config.yaml").write_text("task: classify\ndata: {train: a.csv, test: b.csv}")
    config, _ = load_config("sub/config.yaml", TASK_SCHEMAS, {"data.test": "c.csv"})
    assert Path(config.data.train.path) == tmp_path / "sub/a.csv"
    assert Path(config.data.test.path) == tmp_path / "c.csv"


def test_dataset_name_that_is_also_a_path_is_ambiguous():
    Path("mnist").mkdir()
    message = get_error_message("task: classify\ndata: {train: mnist}")
    assert "./mnist" in message
    assert "mnist:train" in message
    assert Path(load_text("task: classify\ndata: {train: ./mnist}").data.train.path).is_dir()
    assert load_text("task: classify\ndata: {train: 'mnist:train'}").data.train.path == "mnist"


@pytest.mark.parametrize("task", ["classify", "siamese"])
def test_saved_config_reproduces_run_from_another_directory(task, tmp_path, monkeypatch):
    first_run = nntrain.fit(write_config(create_tiny_config(task)), output=tmp_path / "first")
    monkeypatch.chdir(first_run.folder)
    second_run = nntrain.fit("config.yaml")
    expected_weights = nntrain.load(first_run.folder / "last.h5").weights
    assert (nntrain.load(second_run.folder / "last.h5").weights == expected_weights).all()


@settings(derandomize=True, deadline=None, max_examples=300)
@given(SECTIONS)
def test_any_mapping_loads_or_raises_input_error(sections):
    try:
        config, _ = load_config(
            {"task": "siamese", "data": {"train": "x"}} | sections, TASK_SCHEMAS
        )
    except InputError as error:
        assert str(error).startswith("config")
    else:
        reloaded_config, _ = load_config(config.to_dict(), TASK_SCHEMAS)
        assert reloaded_config.to_dict() == config.to_dict()


def test_task_specific_keys_match_the_keys_that_tasks_declare():
    declared_keys = {key for task in TASK_SCHEMAS.values() for key in task.config_keys}
    assert declared_keys == set(TASK_SPECIFIC_KEYS)
