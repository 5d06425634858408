"""The accuracy of the default text recognizer, from configs that set little but the data."""

import functools

from benchmarks.accuracy.scoring import train_and_report
from benchmarks.datasets import DATA_DIRECTORY, load_digits
from tests.support.forms import save_fields

BOOK_TEST_FRACTION = 0.2
FIELD_COUNT = 1_000


def create_config(train, weights=None, **data_options):
    return {
        "task": "transcribe",
        "data": {"train": train, **data_options},
        "model": {"weights": weights},
    }


@functools.cache
def train_fraktur_model():
    """Train and report once, and return the path of the first seed's checkpoint."""
    return train_and_report("`fraktur`", create_config(DATA_DIRECTORY / "fraktur")).path


def benchmark_check_amounts():
    train_and_report("`cheque-amounts`", create_config(DATA_DIRECTORY / "cheque-amounts"))


def benchmark_books():
    """Train on each book from scratch, and then by fine-tuning the `fraktur` model."""
    fraktur_checkpoint = train_fraktur_model()
    books = sorted(path for path in (DATA_DIRECTORY / "early-print").iterdir() if path.is_dir())
    for book in books:
        train_and_report(f"`early-print/{book.name}`", create_config(book, test=BOOK_TEST_FRACTION))
    for book in books:
        config = create_config(book, weights=fraktur_checkpoint, test=BOOK_TEST_FRACTION)
        train_and_report(f"`{book.name}`, fine-tuned from the `fraktur` model", config)


def benchmark_synthesized_lines():
    """Train on lines that are synthesized from MNIST, and evaluate on fields from other sources."""
    images, labels = load_digits(part="test")
    test_sets = {
        "fields of five boxed test digits": save_fields("fields", images, labels, FIELD_COUNT),
        "photos of numbers": DATA_DIRECTORY / "numbers",
        "check amounts": DATA_DIRECTORY / "cheque-amounts",
    }

    def score_test_sets(run):
        model = run.model
        return {
            f"Exact match, {title}": model.evaluate(data)["accuracy"]
            for title, data in test_sets.items()
        }

    train_and_report("Synthesized from `mnist`", create_config("mnist"), score_run=score_test_sets)
