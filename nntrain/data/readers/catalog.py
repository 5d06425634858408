"""The catalog of named datasets, and their download."""

import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from nntrain.utils.errors import InputError
from nntrain.utils.formatting import suggest_name

# Given a file name, returns a tqdm-like progress bar, or None for no bar.
ProgressBarFactory = Callable[[str], Any]

# A mirror is tried again after a connection or server error, with a delay that grows each time.
MAX_DOWNLOAD_ATTEMPTS = 3
RETRY_DELAY_SECONDS = 0.5
DOWNLOAD_TIMEOUT_SECONDS = 20
# The exceptions of `requests` nest their causes, which would bury the fix.
MAX_REASON_LENGTH = 200

BUILTIN_DATASET = "mnist-5k"
OMNIGLOT_RUNS = [f"run{run:02}-{role}" for run in range(1, 21) for role in ("gallery", "test")]
# For an archive, an entry whose presence shows that the user has extracted it in place.
EXTRACTED_ENTRIES = {"att_faces.zip": "s40"}


class NamedDataset(NamedTuple):
    """A dataset that can be downloaded by name.

    Attributes:
        summary: A one-line description.
        mirrors: Base URLs, in order of preference.
        files: The SHA-256 of each file, by its URL path relative to a mirror.
        parts: The valid values of `Source.part`.
    """

    summary: str
    mirrors: tuple[str, ...]
    files: dict[str, str]
    parts: tuple[str, ...] = ("train", "test")


def _map_idx_checksums(*checksums: str) -> dict[str, str]:
    names = (
        "train-images-idx3-ubyte.gz",
        "train-labels-idx1-ubyte.gz",
        "t10k-images-idx3-ubyte.gz",
        "t10k-labels-idx1-ubyte.gz",
    )
    return dict(zip(names, checksums, strict=True))


NAMED_DATASETS = {
    BUILTIN_DATASET: NamedDataset("5,000 of MNIST's digits, built in", (), {}, ("train",)),
    "mnist": NamedDataset(
        "70,000 handwritten digits, 28×28",
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        _map_idx_checksums(
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "fashion-mnist": NamedDataset(
        "70,000 images of clothes, 28×28",
        ("https://storage.googleapis.com/tensorflow/tf-keras-datasets/",),
        _map_idx_checksums(
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
    ),
    "kmnist": NamedDataset(
        "70,000 cursive Japanese characters, 28×28",
        (
            "http://codh.rois.ac.jp/kmnist/dataset/kmnist/",
            "https://web.archive.org/web/2024id_/http://codh.rois.ac.jp/kmnist/dataset/kmnist/",
        ),
        _map_idx_checksums(
            "51467d22d8cc72929e2a028a0428f2086b092bb31cfb79c69cc0a90ce135fde4",
            "e38f9ebcd0f3ebcdec7fc8eabdcdaef93bb0df8ea12bee65224341c8183d8e17",
            "edd7a857845ad6bb1d0ba43fe7e794d164fe2dce499a1694695a792adfac43c5",
            "20bb9a0ef54c7db3efc55a92eef5582c109615df22683c380526788f98e42a1c",
        ),
    ),
    "att-faces": NamedDataset(
        "400 faces of 40 subjects, 112×92",
        ("https://www.cl.cam.ac.uk/research/dtg/attarchive/pub/data/",),
        {"att_faces.zip": "509d763bd2276aa054d260d7f1000e8be212738134f2f83d8ff13bc2adf1c8ec"},
        ("train",),
    ),
    "omniglot": NamedDataset(
        "136 characters of 5 alphabets, and the 20 standard one-shot runs",
        ("https://raw.githubusercontent.com/brendenlake/omniglot/master/python/",),
        {
            "images_background_small1.zip": (
                "f38eb80f801274ac2b4dff5b24289016bfaba4a7d5bb50deebf27104ad6cb8a4"
            ),
            "one-shot-classification/all_runs.zip": (
                "437c1eeab0af8484112e1b4cc0f3d541ec727f7c47b9b202da738af9dfd6c325"
            ),
        },
        ("train", "small1", *OMNIGLOT_RUNS),
    ),
}


def get_dataset_directory(name: str) -> Path:
    """Return `$NNTRAIN_DATA/name`, by default in the user's cache directory. It may not exist."""
    root = os.environ.get("NNTRAIN_DATA")
    if root:
        return Path(root).expanduser() / name
    import platformdirs

    return platformdirs.user_cache_path("nntrain") / name


def list_missing_files(name: str) -> list[str]:
    """Return the URL paths of a dataset's files that are not on disk."""
    return [url_path for url_path in NAMED_DATASETS[name].files if not _is_present(name, url_path)]


def _is_present(name: str, url_path: str) -> bool:
    """Return whether a file exists, either as downloaded or extracted by the user."""
    file_name = Path(url_path).name
    extracted_name = file_name.removesuffix(".gz")
    candidates = (
        file_name,
        extracted_name,
        extracted_name.replace("-idx", ".idx"),
        EXTRACTED_ENTRIES.get(file_name, file_name),
    )
    directory = get_dataset_directory(name)
    return any((directory / candidate).exists() for candidate in candidates)


def fetch_dataset(
    name: str, create_bar: ProgressBarFactory | None = None, *, verify: bool = False
) -> Path:
    """Download the missing files of a named dataset, and return its directory.

    Args:
        name: A key of `NAMED_DATASETS`.
        create_bar: Creates the progress bar of each download.
        verify: Whether to also replace existing files that have a wrong checksum.

    Raises:
        InputError: The name is unknown, or no mirror provides a file.
    """
    if name not in NAMED_DATASETS:
        raise InputError(
            f"there is no dataset named '{name}'; {suggest_name(name, NAMED_DATASETS)}"
        )
    if name == BUILTIN_DATASET:
        return Path(__file__).parents[1] / "builtin"
    directory = get_dataset_directory(name)
    missing_files = list_missing_files(name)
    for url_path in NAMED_DATASETS[name].files:
        if url_path in missing_files or (verify and (directory / Path(url_path).name).exists()):
            _download_from_mirrors(name, url_path, create_bar)
    return directory


def _download_from_mirrors(name: str, url_path: str, create_bar: ProgressBarFactory | None) -> None:
    dataset = NAMED_DATASETS[name]
    path = get_dataset_directory(name) / Path(url_path).name
    failed_mirrors = set()
    for attempt, mirror in itertools.product(range(MAX_DOWNLOAD_ATTEMPTS), dataset.mirrors):
        if mirror in failed_mirrors:
            continue
        time.sleep(attempt * RETRY_DELAY_SECONDS)
        try:
            _download_file(mirror + url_path, dataset.files[url_path], path, create_bar)
            return
        except (OSError, ValueError) as error:
            # Every error of `requests` is an OSError, and an invalid proxy is a ValueError too.
            is_transfer_error = isinstance(error, OSError)
            reason = str(error) if is_transfer_error else "its checksum is wrong"
            if _is_permanent_failure(error):
                failed_mirrors.add(mirror)

    missing_files = list_missing_files(name) or [url_path]
    urls = "".join(f"\n  {dataset.mirrors[0]}{missing_file}" for missing_file in missing_files)
    raise InputError(
        f"{path.name} could not be downloaded: {reason[:MAX_REASON_LENGTH]}. Put these files in "
        f"{path.parent}, or set NNTRAIN_DATA to a directory that has them in {name}/:{urls}"
    )


def _download_file(
    url: str, checksum: str, path: Path, create_bar: ProgressBarFactory | None
) -> None:
    """Download to `path`, which is written only once the checksum has been verified."""
    import pooch

    pooch.get_logger().disabled = True
    bar = create_bar(path.name) if create_bar else None
    downloader = pooch.HTTPDownloader(
        progressbar=False if bar is None else bar, timeout=DOWNLOAD_TIMEOUT_SECONDS
    )
    pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader)
    # pooch makes the file private, but the directory may be shared between users.
    path.chmod(path.parent.stat().st_mode & 0o666)


def _is_permanent_failure(error: Exception) -> bool:
    if isinstance(error, ValueError):
        return True
    response = getattr(error, "response", None)
    return response is not None and response.status_code < 500
