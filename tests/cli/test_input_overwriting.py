"""An --output never replaces a file that a command reads or that a run needs."""

from pathlib import Path

import nntrain
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits, save_images


def test_failed_predict_leaves_existing_files_unchanged(cli, classifier_run, image_directory):
    Path("table.csv").write_text("original")
    command = ("predict", "--checkpoint", classifier_run)

    error = cli.run_error(*command, "table.csv", "--output", "./table.csv")
    assert "is an input" in error
    error = cli.run_error(*command, image_directory, "--output", classifier_run / "best.h5")
    assert "is an input" in error
    error = cli.run_error(*command, image_directory, "missing.png", "--output", "table.csv")
    assert "missing.png" in error
    assert [path.read_text() for path in Path().iterdir()] == ["original"]


def test_output_cannot_replace_image_training_data_or_checkpoint(cli):
    directory = save_images("images", *load_digits(200))
    run_directory = nntrain.fit(write_config(create_tiny_config("siamese"))).folder
    model_arguments = ("--checkpoint", run_directory, directory)
    cases = [
        ("images/0/0.png", ["inspect", directory]),
        ("images/0/0.png", ["predict", *model_arguments, "--gallery", directory]),
        ("config.npz", ["embed", *model_arguments]),
        (run_directory / "last.h5", ["embed", *model_arguments]),
    ]
    for output_path, command in cases:
        original_bytes = Path(output_path).read_bytes()
        assert str(output_path) in cli.run_error(*command, "--output", output_path)
        assert Path(output_path).read_bytes() == original_bytes
