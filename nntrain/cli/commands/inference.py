"""The commands that use a trained model: eval, predict, embed, verify, export and report."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nntrain.cli import options
from nntrain.cli.requirements import list_unmet_requirements, parse_requirement
from nntrain.cli.streams import print_message, print_result
from nntrain.utils.errors import CheckError, InputError

if TYPE_CHECKING:
    from nntrain.models.model import AnyModel
    from nntrain.tasks.verification.model import VerificationModel


def _load_model(checkpoint: Path) -> "AnyModel":
    from nntrain.tasks.loading import load

    return load(checkpoint)


def _check_output(
    output: Path, suffixes: Sequence[str], model: "AnyModel", inputs: Iterable[Any] = ()
) -> None:
    """Check that `output` overwrites no input, no training data and no checkpoint."""
    from nntrain.cli.output_protection import check_output_path

    check_output_path(output, suffixes, [*inputs, model.path, *model.manifest.sources.values()])


def _require_verification_model(model: "AnyModel", feature: str) -> "VerificationModel":
    from nntrain.tasks.verification.model import VerificationModel

    if not isinstance(model, VerificationModel):
        raise InputError(
            f"{feature} needs a Siamese model, but {model.path} is {model.head.description}; "
            "use a checkpoint of task: siamese"
        )
    return model


@click.command("eval")
@options.checkpoint
@click.option(
    "--data", type=options.SOURCE, help="Labeled samples.  [default: the run's test split]"
)
@click.option("--pairs", type=options.PATH, help="A CSV file with the columns a,b,same.")
@options.gallery
@click.option("--against", type=options.PATH, help="Another model, to compare on the same samples.")
@options.min_score
@click.option(
    "--references",
    type=click.IntRange(1),
    metavar="N",
    help="For a Siamese model: compare each sample with N genuine samples.",
)
@click.option(
    "--require",
    "requirement_texts",
    multiple=True,
    metavar="CONDITION",
    help="Exit with status 1 unless this holds, as in 'accuracy>=0.98'.",
)
@options.json_flag
def run_eval(
    checkpoint: Path,
    data: Any,
    pairs: Path | None,
    gallery: Any,
    against: Path | None,
    min_score: float | None,
    references: int | None,
    requirement_texts: tuple[str, ...],
) -> None:
    """Measure a model on labeled data.

    Without --data it uses the run's test split, or else its validation split.

    \b
    Examples:
      nntrain eval --checkpoint runs/digits --require 'accuracy>=0.97'
      nntrain eval --checkpoint runs/digits-2 --against runs/digits
    """
    from nntrain.cli.summaries import format_evaluation
    from nntrain.models.evaluator import EvaluationOptions

    requirements = [parse_requirement(text) for text in requirement_texts]
    model = _load_model(checkpoint)
    result = model.run_evaluation(
        data,
        pairs,
        _load_model(against) if against else None,
        EvaluationOptions(gallery=gallery, min_score=min_score, references=references),
    )
    metrics = result.to_dict()
    unmet_messages = list_unmet_requirements(requirements, metrics)
    print_result(metrics, format_evaluation(result, model.head.task_name, detailed=True))
    if unmet_messages:
        raise CheckError("\n".join(unmet_messages))


@click.command("predict")
@options.checkpoint
@click.argument("inputs", type=options.SOURCE, nargs=-1, required=True)
@options.gallery
@click.option(
    "--threshold", type=click.FloatRange(0), help="The maximum distance to a class of the gallery."
)
@click.option(
    "--top", type=click.IntRange(1), default=1, metavar="K", help="List the K best labels."
)
@click.option(
    "--pattern", metavar="REGEX", help="For a text recognizer: what each line must match."
)
@options.min_score
@options.declare_output("Write a CSV file with the columns name,label,score,review.")
@click.option(
    "--columns",
    metavar="A,B",
    help="Keep only the first CSV columns, with these titles; for Kaggle, ImageId,Label.",
)
@click.option(
    "--save-inputs",
    type=options.PATH,
    metavar="DIRECTORY",
    help="Save each preprocessed image in a new directory.",
)
@options.json_flag
def run_predict(
    checkpoint: Path,
    inputs: tuple[Any, ...],
    gallery: Any,
    threshold: float | None,
    top: int,
    pattern: str | None,
    min_score: float | None,
    output: Path | None,
    columns: str | None,
    save_inputs: Path | None,
) -> None:
    """Predict labels for images, directories or tables.

    A Siamese model predicts the nearest class of a gallery, or unknown. A text recognizer reads
    each line of text. A prediction that a person should check has a review flag: blank, several,
    unreadable, unfamiliar or unsure.

    \b
    Examples:
      nntrain predict --checkpoint runs/digits photo.jpg --top 3
      nntrain predict --checkpoint runs/config test.csv --output sub.csv --columns ImageId,Label
      nntrain predict --checkpoint runs/faces --gallery staff visitor.png
    """
    from nntrain.cli.prediction_output import save_input_images, write_predictions

    model = _load_model(checkpoint)
    if output:
        _check_output(output, [".csv"], model, [*inputs, gallery])
    if columns and not output:
        raise InputError("--columns applies to the CSV file; specify one with --output")
    if threshold is not None and not gallery:
        raise InputError("--threshold is a distance to a gallery; specify one with --gallery")
    embedded_gallery = None
    if gallery:
        verification_model = _require_verification_model(model, "--gallery")
        embedded_gallery = verification_model.gallery(gallery)
        if threshold is None and verification_model.threshold is None:
            print_message(
                "this model has no threshold, so impostors get a label too; specify --threshold"
            )
    predictions = model.predictions(inputs, embedded_gallery, top, threshold, pattern, min_score)
    if save_inputs:
        save_input_images(model.as_seen(inputs), save_inputs)
    label_count = int(min(top, model.count_possible_labels(embedded_gallery)))
    write_predictions(predictions, output, columns, label_count)


@click.command("embed")
@options.checkpoint
@click.argument("inputs", type=options.SOURCE, nargs=-1, required=True)
@options.declare_output("A .npz, .h5 or .csv file.", required=True)
@options.json_flag
def run_embed(checkpoint: Path, inputs: tuple[Any, ...], output: Path) -> None:
    """Save a Siamese model's embeddings.

    A .npz or .h5 file can be used as a --gallery.

    \b
    Example:
      nntrain embed --checkpoint runs/faces staff --output staff.npz
    """
    from nntrain.tasks.verification.embedding_file import GALLERY_SUFFIXES, write_embeddings

    model = _load_model(checkpoint)
    _check_output(output, [*GALLERY_SUFFIXES, ".csv"], model, inputs)
    samples = _require_verification_model(model, "embed").embed_samples(inputs)
    write_embeddings(output, samples)
    sample_count, dimension_count = samples.embeddings.shape
    print_result(
        {"output": str(output), "samples": sample_count, "dimensions": dimension_count},
        f"wrote {sample_count:,} embeddings of {dimension_count} dimensions to {output}",
    )


@click.command("verify")
@options.checkpoint
@click.argument("a", type=options.SOURCE)
@click.argument("b", type=options.SOURCE)
@click.option("--threshold", type=float, help="The maximum distance of a genuine pair.")
@options.json_flag
def run_verify(checkpoint: Path, a: Any, b: Any, threshold: float | None) -> None:
    """Decide whether two images show the same identity.

    A may be a directory of one identity's references. The exit status is 0 for either decision.

    \b
    Example:
      nntrain verify --checkpoint runs/faces passport.png visitor.png
    """
    model = _require_verification_model(_load_model(checkpoint), "verify")
    result = model.verify(a, b, threshold)
    decision = "same" if result.same else "different"
    text = f"{decision}: distance {result.distance:.4f}, threshold {result.threshold:.4f}"
    print_result(result.to_dict(), text)


@click.command("export")
@options.checkpoint
@options.declare_output("The .onnx file to write.", required=True)
@click.option(
    "--pictures",
    "from_images",
    is_flag=True,
    help="Include the preprocessing, so that the input is a raw image.",
)
@options.json_flag
def run_export(checkpoint: Path, output: Path, from_images: bool) -> None:
    """Write the model as ONNX, after checking it in ONNX Runtime.

    \b
    Example:
      nntrain export --checkpoint runs/digits --output digits.onnx --pictures
    """
    from nntrain.export.onnx_file import export_onnx

    model = _load_model(checkpoint)
    _check_output(output, [".onnx"], model)
    result = export_onnx(model, output, from_images=from_images)
    text = (
        f"wrote {output}: from {list(result.input_shape)} to {result.output_name}\n"
        f"the input is {result.input_description}\n"
        f"ONNX Runtime agrees with the checkpoint to {result.difference:.0e}"
    )
    if result.agreeing_image_count is not None:
        text += (
            f", and on {result.agreeing_image_count} of {result.checked_image_count} test images"
        )
    print_result(result.to_dict(), text)


@click.command("report")
@click.argument("runs", nargs=-1, required=True, type=options.PATH)
@options.declare_output("[default: report.html, in the directory of a single run]")
@options.json_flag
def run_report(runs: tuple[Path, ...], output: Path | None) -> None:
    """Write an HTML report of a run, or a comparison of several.

    A sweep directory stands for its best trials.

    \b
    Example:
      nntrain report runs/digits
    """
    from nntrain.cli.output_protection import check_output_path
    from nntrain.reporting.html_report import write_report

    if output is None:
        is_single_directory = len(runs) == 1 and runs[0].is_dir()
        output = (runs[0] if is_single_directory else Path()) / "report.html"
    check_output_path(output, [".html", ".htm"], runs)
    write_report(runs, output)
    print_result({"output": str(output)}, f"wrote {output}")


COMMANDS = (run_eval, run_predict, run_embed, run_verify, run_export, run_report)
