"""The accuracy of the default classifier, from configs that set only the task and the data."""

from pathlib import Path

from benchmarks.accuracy.scoring import train_and_report
from benchmarks.datasets import DATA_DIRECTORY, LETTER_SPLITS, LETTER_TABLE, load_digits
from benchmarks.markdown_table import print_row
from tests.support.photos import save_photos

PHOTO_COUNT = 2_000


def create_config(train, test=None):
    return {"task": "classify", "data": {"train": train, "test": test}}


def benchmark_defaults():
    optdigits_directory = DATA_DIRECTORY / "optdigits"
    if optdigits_directory.exists():
        config = create_config(
            train=optdigits_directory / "optdigits.tra", test=optdigits_directory / "optdigits.tes"
        )
        train_and_report("Defaults, UCI optdigits", config)
    if LETTER_TABLE.exists():
        train_and_report("Defaults, UCI letter", create_config(**LETTER_SPLITS))

    model = train_and_report("Defaults, MNIST", create_config("mnist"), seed_count=1)
    images, labels = load_digits(part="test", rows=(0, PHOTO_COUNT))
    test_sets = {
        "test digits": (images, labels),
        "test digits as photos": save_photos(Path("photos"), images, labels),
    }
    for title, data in test_sets.items():
        accuracy = model.evaluate(data)["accuracy"]
        print_row(f"Same model, {PHOTO_COUNT:,} {title}", "", "Accuracy", f"{accuracy:.2%}", "")
