"""Commands, options and methods that belong to another task than the model's."""

import pytest

import nntrain


def test_verifier_requires_gallery_to_predict(cli, verifier_run, image_directory):
    assert "--gallery" in cli.run_error("predict", "--checkpoint", verifier_run, image_directory)


def test_embed_command_rejects_classifier(cli, classifier_run, image_directory):
    command = ("embed", "--checkpoint", classifier_run, image_directory, "--output", "out.npz")
    assert "Siamese" in cli.run_error(*command)


def test_gallery_option_is_rejected_for_classifier(cli, classifier_run, image_directory):
    command = ("predict", "--checkpoint", classifier_run, image_directory)
    message = cli.run_error(*command, "--gallery", image_directory)
    assert "--gallery needs a Siamese model" in message


def test_pattern_option_is_rejected_for_classifier(cli, classifier_run, image_directory):
    command = ("predict", "--checkpoint", classifier_run, image_directory)
    message = cli.run_error(*command, "--pattern", "[0-9]+")
    assert "--pattern does not apply to this model, which is a classifier" in message


def test_method_of_another_task_raises_attribute_error(
    classifier_run, verifier_run, image_directory
):
    with pytest.raises(AttributeError, match="embed"):
        nntrain.load(classifier_run).embed(image_directory)
    with pytest.raises(AttributeError, match="probabilities"):
        nntrain.load(verifier_run).probabilities(image_directory)
