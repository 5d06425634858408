"""The contract that every registered task must satisfy."""

import inspect
from pathlib import Path

import pytest

import nntrain
from nntrain.nn.losses.loss import Loss
from nntrain.tasks.calibrator import Calibrator
from nntrain.tasks.configurator import Configurator
from nntrain.tasks.definition import TASK_SCHEMAS, TaskDefinition, get_task
from nntrain.tasks.exporter import Exporter
from nntrain.tasks.loading import get_model_type
from nntrain.tasks.presenter import Presenter
from nntrain.tasks.registry import TASKS


@pytest.fixture(params=TASKS)
def task_name(request):
    return request.param


def test_definition_implements_every_interface(task_name):
    task = get_task(task_name)
    assert isinstance(task, TaskDefinition)
    assert TASK_SCHEMAS[task_name] is task.schema
    assert isinstance(task.configurator, Configurator)
    assert callable(task.create_training_task)
    assert not inspect.isabstract(task.create_training_task)
    assert isinstance(task.calibrator, Calibrator)
    assert isinstance(task.presenter, Presenter)
    assert isinstance(task.exporter, Exporter)


def test_model_type_is_concrete_and_public(task_name):
    model_type = get_model_type(task_name)
    assert issubclass(model_type, nntrain.Model)
    assert not inspect.isabstract(model_type)
    assert getattr(nntrain, model_type.__name__) is model_type


def test_head_and_schema_use_registry_key(task_name):
    assert get_model_type(task_name).head_type.task_name == task_name
    assert get_task(task_name).schema.name == task_name


def test_has_user_facing_descriptions(task_name):
    task = get_task(task_name)
    assert TASKS[task_name].summary
    assert get_model_type(task_name).head_type.description
    assert task.schema.layers_comment
    assert task.presenter.predict_example


def test_accepts_a_registered_loss(task_name):
    schema = get_task(task_name).schema
    assert any(schema.accepts_loss(loss_class) for loss_class in Loss.get_registry().values())


def test_plotted_metrics_have_titles(task_name):
    presenter = get_task(task_name).presenter
    assert presenter.plotted_metrics
    assert set(presenter.plotted_metrics) <= set(presenter.metric_titles)


def test_report_template_exists_and_extends_run_template(task_name):
    template_path = Path(nntrain.__file__).parent / get_task(task_name).presenter.report_template
    assert template_path.is_file()
    assert '{% extends "reporting/templates/run.html" %}' in template_path.read_text("utf-8")


def test_rejects_unknown_task():
    with pytest.raises(ValueError, match="no task 'segment'"):
        get_model_type("segment")
