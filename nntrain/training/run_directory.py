"""The directory that holds a run: its file names, its lock, and the writers of its text files."""

import contextlib
import json
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from nntrain.config.writing import format_config
from nntrain.data.datasets import Dataset
from nntrain.data.labels import to_string_array
from nntrain.models.checkpoint_file import BEST_CHECKPOINT, LAST_CHECKPOINT
from nntrain.models.metadata import HistoryRow
from nntrain.utils.csv_output import write_csv_columns, write_csv_rows
from nntrain.utils.errors import InputError
from nntrain.utils.files import PARTIAL_SUFFIX, open_atomic

RUNS_ROOT = Path("runs")
OUTPUT_HINT = "choose another --output"

CONFIG_FILE = "config.yaml"
HISTORY_FILE = "history.csv"
METRICS_FILE = "metrics.json"
SPLITS_FILE = "splits.csv"
SUSPECTS_FILE = "suspects.csv"
TENSORBOARD_DIRECTORY = "tensorboard"
LOCK_FILE = ".lock"
SWEEP_SEARCH_FILE = "search.json"
SWEEP_RESULT_FILE = "sweep.json"
SWEEP_BEST_CONFIG_FILE = "best.yaml"
SWEEP_JOURNAL_FILE = "journal.log"

RUN_ENTRIES = (
    LAST_CHECKPOINT,
    BEST_CHECKPOINT,
    CONFIG_FILE,
    HISTORY_FILE,
    METRICS_FILE,
    SPLITS_FILE,
    SUSPECTS_FILE,
    TENSORBOARD_DIRECTORY,
)
SWEEP_ENTRIES = (SWEEP_SEARCH_FILE, SWEEP_RESULT_FILE, SWEEP_BEST_CONFIG_FILE, SWEEP_JOURNAL_FILE)

# Identifies a config file as generated, also in existing runs, so the text must not change.
GENERATED_CONFIG_HEADER = (
    "# Written by nntrain, with every default filled in. `nntrain fit` on it repeats the run.\n"
)


def choose_run_directory(
    output: Path | None, stem: str, is_resumable: Callable[[Path], bool]
) -> Path:
    """Choose the directory of a run or a sweep.

    Args:
        output: The directory that the user requested, if any. It is returned unchanged.
        stem: Base name of the candidates `runs/<stem>`, `runs/<stem>-2`, and so on.
        is_resumable: Whether an existing candidate may be continued.

    Returns:
        `output`, or else the highest-numbered resumable candidate, or else a newly created one.
    """
    if output is not None:
        return output
    try:
        RUNS_ROOT.mkdir(exist_ok=True)
        existing = _find_numbered_directories(stem)
        resumable = [number for number, path in existing.items() if is_resumable(path)]
        if resumable:
            return existing[max(resumable)]
        return _create_numbered_directory(stem, first_number=max(existing, default=0) + 1)
    except OSError as error:
        raise _create_write_error(RUNS_ROOT, error) from None


def _find_numbered_directories(stem: str) -> dict[int, Path]:
    pattern = re.compile(re.escape(stem) + r"(?:-(\d+))?")
    directories = {}
    for path in RUNS_ROOT.iterdir():
        match = pattern.fullmatch(path.name)
        if match:
            directories[int(match[1] or 1)] = path
    return directories


def _create_numbered_directory(stem: str, first_number: int) -> Path:
    number = first_number
    while True:
        directory = RUNS_ROOT / (stem if number == 1 else f"{stem}-{number}")
        try:
            directory.mkdir()
        except FileExistsError:  # A concurrent fit took this name.
            number += 1
        else:
            return directory


def _create_write_error(directory: Path, error: OSError) -> InputError:
    return InputError(f"{directory}: cannot be written: {error.strerror}; {OUTPUT_HINT}")


@contextlib.contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if necessary, and hold its exclusive lock.

    The operating system releases the lock if the process dies. A directory that nntrain created
    is removed on exit if it is still empty.

    Raises:
        InputError: If the directory is not writable, is in use, or cannot be locked.
    """
    created_by_nntrain = directory.parent == RUNS_ROOT or not directory.exists()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise _create_write_error(directory, error) from None

    # A soft lock is only a marker file, which would outlive a killed process.
    lock = filelock.FileLock(directory / LOCK_FILE, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"{directory}: is in use by another nntrain process; {OUTPUT_HINT}"
        ) from None
    except OSError as error:
        raise InputError(
            f"{directory}: cannot be locked: {error.strerror or error}; "
            f"{OUTPUT_HINT}, on a file system that supports file locks (flock)"
        ) from None
    try:
        # A killed process leaves the temporary file of its unfinished atomic write.
        for partial_file in directory.glob(f".*.????????{PARTIAL_SUFFIX}"):
            partial_file.unlink()
        yield
    finally:
        lock.release()
        _clean_unused_directory(directory, remove_directory=created_by_nntrain)


def _clean_unused_directory(directory: Path, *, remove_directory: bool) -> None:
    """Delete the lock file, and optionally the directory, if there is nothing else in it."""
    with contextlib.suppress(OSError):
        if all(path.name == LOCK_FILE for path in directory.iterdir()):
            (directory / LOCK_FILE).unlink(missing_ok=True)
            if remove_directory:
                directory.rmdir()


@contextlib.contextmanager
def open_run_directory(
    output: Path | None, config_path: Path | None, *, resume: bool
) -> Iterator[Path]:
    """Choose, validate and lock the directory of a fit.

    Args:
        output: The directory that the user requested, if any.
        config_path: The config file, if any. Its stem names the default directory. With `resume`,
            a run's `config.yaml` selects that run.
        resume: Whether to continue an existing run.

    Raises:
        InputError: If the fit would overwrite existing files, or the directory cannot be locked.
    """
    if resume and output is None and config_path and _is_config_of_run(config_path):
        output = config_path.parent

    def is_resumable(candidate: Path) -> bool:
        return resume and not (candidate / SWEEP_SEARCH_FILE).exists()

    stem = config_path.stem if config_path else "run"
    directory = choose_run_directory(output, stem, is_resumable)
    # The first check keeps the lock file out of a rejected directory; the second is race-free.
    _require_no_overwrite(directory, resume=resume)
    with lock_run_directory(directory):
        _require_no_overwrite(directory, resume=resume)
        yield directory


def _is_config_of_run(config_path: Path) -> bool:
    return config_path.name == CONFIG_FILE and config_path.with_name(LAST_CHECKPOINT).exists()


def _require_no_overwrite(directory: Path, *, resume: bool) -> None:
    """Raise InputError if a fit in `directory` would destroy existing files."""
    entries = [name for name in (*RUN_ENTRIES, SWEEP_SEARCH_FILE) if (directory / name).exists()]
    if not entries or (resume and LAST_CHECKPOINT in entries):
        return
    if entries == [CONFIG_FILE] and not is_generated_config(directory / CONFIG_FILE):
        raise InputError(f"{directory}: a run would overwrite its {CONFIG_FILE}; {OUTPUT_HINT}")
    # A run that was killed before its first checkpoint can start again.
    precedes_first_checkpoint = entries in ([CONFIG_FILE], [CONFIG_FILE, SPLITS_FILE])
    if resume and precedes_first_checkpoint and is_generated_config(directory / CONFIG_FILE):
        return
    fix = f"it has no {LAST_CHECKPOINT} to resume from, so" if resume else "add --resume, or"
    raise InputError(f"{directory}: already contains a run ({entries[0]}); {fix} {OUTPUT_HINT}")


def contains_run(directory: Path) -> bool:
    """Return whether `directory` contains a run or a sweep."""
    markers = (LAST_CHECKPOINT, BEST_CHECKPOINT, METRICS_FILE, SWEEP_SEARCH_FILE)
    return any((directory / name).exists() for name in markers)


def is_run_file(path: Path) -> bool:
    """Return whether the resolved `path` is one of the files that a run or a sweep writes."""
    if path.parent.name == TENSORBOARD_DIRECTORY and contains_run(path.parent.parent):
        return True
    return path.name in RUN_ENTRIES + SWEEP_ENTRIES and contains_run(path.parent)


def is_generated_config(path: Path) -> bool:
    """Return whether the config file at `path` was written by `write_config`."""
    return path.read_bytes().startswith(GENERATED_CONFIG_HEADER.encode())


def write_config(path: Path, config_dict: dict[str, Any]) -> None:
    """Write a resolved config as YAML, marked as generated."""
    with open_atomic(path, text=True) as file:
        file.write(GENERATED_CONFIG_HEADER + format_config(config_dict))


def write_json(path: Path, value: Any) -> None:
    """Write `value` as one line of strict JSON."""
    with open_atomic(path, text=True) as file:
        file.write(json.dumps(value, allow_nan=False) + "\n")


def write_history(directory: Path, history: Sequence[HistoryRow]) -> None:
    """Write `history.csv`, with a row per evaluation and an empty cell for a missing metric."""
    columns = ["step", "epoch", "loss"]
    for row in history:
        columns += [name for name in row if name not in columns]
    rows = [[row.get(name, "") for name in columns] for row in history]
    with open_atomic(directory / HISTORY_FILE, text=True) as file:
        write_csv_rows(file, [columns, *rows])


def write_splits(directory: Path, splits: Mapping[str, Dataset]) -> None:
    """Write `splits.csv`, which lists each split's samples in source order."""
    with open_atomic(directory / SPLITS_FILE, text=True) as file:
        write_csv_rows(file, [("name", "label", "split")])
        for split_name, dataset in splits.items():
            order = np.argsort(dataset.row_indices)
            names = dataset.names[order].tolist()
            labels = to_string_array(dataset.classes)[dataset.labels[order]].tolist()
            write_csv_columns(file, names, labels, [split_name] * len(dataset))
