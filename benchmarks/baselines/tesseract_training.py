"""Training of a Tesseract LSTM model from scratch, in the working directory."""

import contextlib
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from benchmarks.datasets import get_line_name
from nntrain.metrics.recognition import compute_error_rate
from nntrain.utils.system import count_available_cores

# The defaults of tesstrain for training from scratch.
NETWORK_SPEC = "[1,36,0,1 Ct3,3,16 Mp3,3 Lfys48 Lfx96 Lrx96 Lfx192 O1c1]"
LEARNING_RATE = 0.002

LANGUAGE = "custom"
RAW_LINE_MODE = ("--psm", 13)
# Tesseract rewrites all lines of a TIFF after each page, so a long TIFF takes quadratic time.
LINES_PER_TIFF = 50


def train_and_evaluate(train_paths, test_paths, training_seconds):
    """Train on line images for `training_seconds`, and return the CER on the test images."""
    train_texts = _write_training_files(train_paths)
    _create_language_data(train_texts)
    _train_model(training_seconds)
    targets = _write_tiff("test", test_paths)
    model_options = ["--tessdata-dir", ".", "-l", LANGUAGE]
    stdout = _run_tool("tesseract", "test.tif", "-", *model_options, *RAW_LINE_MODE)
    predictions = [page.strip() for page in stdout.split("\f")]
    return compute_error_rate(targets, predictions[: len(targets)])


def _run_tool(*arguments, timeout=None):
    """Run a Tesseract program on the available cores, and return its standard output."""
    environment = os.environ | {"OMP_THREAD_LIMIT": str(count_available_cores())}
    process = subprocess.run(
        list(map(str, arguments)), capture_output=True, check=True, timeout=timeout, env=environment
    )
    return process.stdout.decode()


def _read_transcript(image_path):
    path = image_path.with_name(f"{get_line_name(image_path)}.gt.txt")
    return path.read_text(encoding="utf-8").strip()


def _write_tiff(stem, image_paths):
    """Write lines as a multi-page TIFF with a box file, and return their texts.

    This avoids starting a Tesseract process for each line.
    """
    texts = [_read_transcript(path) for path in image_paths]
    pages = [Image.open(path).convert("L") for path in image_paths]
    pages[0].save(f"{stem}.tif", save_all=True, append_images=pages[1:])
    with Path(f"{stem}.box").open("w", encoding="utf-8") as box_file:
        for page_index, (text, page) in enumerate(zip(texts, pages, strict=True)):
            for character in f"{text}\t":  # A tab marks the end of the line.
                print(character, 0, 0, page.width, page.height, page_index, file=box_file)
    return texts


def _write_training_files(image_paths):
    """Write the shuffled lines as .lstmf files, list those in train.list, and return the texts."""
    image_paths = list(image_paths)
    random.Random(0).shuffle(image_paths)
    stems = []
    texts = []
    for start in range(0, len(image_paths), LINES_PER_TIFF):
        stem = f"train{start}"
        stems.append(stem)
        texts += _write_tiff(stem, image_paths[start : start + LINES_PER_TIFF])

    def convert_to_lstmf(stem):
        _run_tool("tesseract", f"{stem}.tif", stem, *RAW_LINE_MODE, "lstm.train")

    with ThreadPoolExecutor(count_available_cores()) as executor:
        list(executor.map(convert_to_lstmf, stems))  # Consuming the results raises any error.
    Path("train.list").write_text("".join(f"{stem}.lstmf\n" for stem in stems))
    return texts


def _create_language_data(texts):
    """Write the character set and the untrained LANGUAGE/LANGUAGE.traineddata."""
    Path("texts.txt").write_text("\n".join(texts), encoding="utf-8")
    # combine_lang_model requires this file, but uses it only for Chinese.
    Path("radical-stroke.txt").write_text("19968 1\n")
    extractor_options = ["--output_unicharset", "unicharset", "--norm_mode", 2]
    _run_tool("unicharset_extractor", *extractor_options, "texts.txt")
    location_options = ["--script_dir", ".", "--output_dir", ".", "--lang", LANGUAGE]
    _run_tool("combine_lang_model", "--input_unicharset", "unicharset", *location_options)


def _train_model(training_seconds):
    """Train until the timeout, and convert the last checkpoint to LANGUAGE.traineddata."""
    command = ["lstmtraining", "--traineddata", f"{LANGUAGE}/{LANGUAGE}.traineddata"]
    training_options = ["--model_output", f"{LANGUAGE}/run", "--train_listfile", "train.list"]
    training_options += ["--net_spec", NETWORK_SPEC, "--learning_rate", LEARNING_RATE]
    training_options += ["--target_error_rate", 0]
    with contextlib.suppress(subprocess.TimeoutExpired):
        _run_tool(*command, *training_options, timeout=training_seconds)
    conversion_options = ["--stop_training", "--continue_from", f"{LANGUAGE}/run_checkpoint"]
    _run_tool(*command, "--model_output", f"{LANGUAGE}.traineddata", *conversion_options)
