"""Training steps and inference in PyTorch, for the text recognizer's network."""

import itertools

import numpy as np
import torch

import nntrain
from benchmarks.baselines.torch_network import (
    compile_module,
    convert_images,
    convert_model,
    convert_network,
    freeze_module,
)
from nntrain.config.loading import load_config
from nntrain.experiments.preparation import prepare_training
from nntrain.tasks.definition import TASK_SCHEMAS

PRECOMPUTED_BATCH_COUNT = 20


def create_line_trainer(config, *, use_compiler=False):
    """Return a function that runs a given number of training steps.

    It cycles through precomputed batches of nntrain's, so it excludes packing and augmentation.
    """
    parsed_config, origin = load_config(config, TASK_SCHEMAS)
    setup = prepare_training(parsed_config, origin, core_count=1, watcher=nntrain.Watcher())
    batches = itertools.cycle(_create_batches(setup))
    module = convert_network(setup.model.network)
    optimizer = torch.optim.AdamW(module.parameters(), fused=True)
    if use_compiler:
        module = compile_module(module)

    def run_steps(step_count):
        for images, spans in itertools.islice(batches, step_count):
            optimizer.zero_grad()
            _compute_ctc_loss(module(images), spans).backward()
            optimizer.step()

    return run_steps


def _create_batches(setup):
    """Return each batch's input tensor, and the position and target of each line in it."""
    batch_size = setup.config.train.batch_size
    get_batch = setup.create_batches(batch_size, "float32")
    batches = []
    for step in range(PRECOMPUTED_BATCH_COUNT):
        batch = get_batch(step)
        inputs = np.empty((batch_size, *setup.model.network.sample_shape), np.float32)
        batch.fill(slice(0, batch_size), inputs)
        batches.append((convert_images(255 * inputs), batch.targets.lines))
    return batches


def _compute_ctc_loss(logits, spans):
    log_probabilities = logits.flatten(1, 2).mT.log_softmax(2)  # [batch, columns, classes]
    line_outputs = [log_probabilities[span.sample_index, span.columns] for span in spans]
    targets = [span.labels for span in spans]
    return torch.nn.functional.ctc_loss(
        torch.nn.utils.rnn.pad_sequence(line_outputs),
        torch.tensor(np.concatenate(targets)),
        input_lengths=[len(output) for output in line_outputs],
        target_lengths=[len(target) for target in targets],
    )


def create_line_predictor(model, lines, batch_size):
    """Return a function that runs a frozen trace on `lines`, in batches of similar width."""
    example_input = torch.rand(1, 1, *model.network.sample_shape[:2])
    module = freeze_module(convert_model(model), example_input)
    sorted_lines = sorted(lines, key=lambda line: line.shape[1], reverse=True)

    def predict_lines():
        with torch.inference_mode():
            for start in range(0, len(sorted_lines), batch_size):
                batch_lines = sorted_lines[start : start + batch_size]
                images = np.zeros((len(batch_lines), *batch_lines[0].shape, 1), np.uint8)
                for image, line in zip(images, batch_lines, strict=True):
                    image[:, : line.shape[1], 0] = line
                module(convert_images(images))

    return predict_lines
