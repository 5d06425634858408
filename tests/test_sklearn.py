"""The scikit-learn estimator."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from nntrain.sklearn import Classifier
from tests.support.data import load_digits


def create_classifier(**parameters):
    return Classifier(layers=[{"dense": 16}, "relu"], steps=80, lr=0.03, **parameters)


@parametrize_with_checks([create_classifier()])
def test_passes_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "classes",
    [[10, 2, -1], ["s10", "s2", "S2"], ["1", "01", "1.0"], ["", " ", "a"], [True, False, False]],
)
def test_labels_keep_dtype_and_sklearn_order(classes):
    x, class_indices = load_iris(return_X_y=True)
    y = np.array(classes)[class_indices]
    classifier = create_classifier().fit(x, y)
    assert classifier.classes_.tolist() == sorted(set(classes))
    assert classifier.predict(x).dtype == y.dtype
    predictions = classifier.classes_[classifier.predict_proba(x).argmax(axis=1)]
    assert (predictions == y).mean() > 0.85


def test_works_in_pipeline_and_grid_search_without_writing_files(tmp_path):
    x, y = load_iris(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), create_classifier())
    assert cross_val_score(pipeline, x, y, cv=3).mean() > 0.85
    grid = {"classifier__lr": np.array([1e-7, 0.03]), "classifier__steps": np.array([60])}
    search = GridSearchCV(pipeline, grid, cv=2).fit(x, pd.Series(y, dtype="category"))
    assert search.best_params_["classifier__lr"] == 0.03
    assert list(tmp_path.iterdir()) == []


def test_image_array_image_list_and_pixel_rows_are_equivalent():
    images, labels = load_digits(300)
    array_classifier = create_classifier().fit(images, labels)
    assert array_classifier.score(images, labels) > 0.5
    expected = array_classifier.predict_proba(images)

    list_classifier = create_classifier().fit([Image.fromarray(image) for image in images], labels)
    np.testing.assert_array_equal(list_classifier.predict_proba(images), expected)

    rows = images.reshape(300, -1)
    row_classifier = create_classifier(shape=(28, 28)).fit(rows, labels)
    assert row_classifier.model_.preprocessor.shape == (28, 28, 1)
    np.testing.assert_array_equal(row_classifier.predict_proba(rows), expected)


def test_below_chance_fit_warns_and_remains_usable():
    x = np.random.default_rng(0).normal(size=(400, 2))
    inverted_validation = {"data.validation": (x, x[:, 0] < 0)}
    with pytest.warns(ConvergenceWarning, match="worse than chance"):
        classifier = create_classifier(overrides=inverted_validation).fit(x, x[:, 0] > 0)
    assert classifier.predict(x).shape == (400,)
