"""Training, fine-tuning and resuming a recognizer."""

import numpy as np
import pytest

import nntrain
from nntrain.utils.errors import InputError
from tests.support.printed_lines import create_line_config, render_text, save_lines
from tests.support.training import load_weights


class StoppingWatcher(nntrain.Watcher):
    def __init__(self, stop_step):
        self.stop_step = stop_step
        self.step = 0

    def stepped(self, step, loss):
        self.step = step

    def should_stop(self):
        return self.step == self.stop_step


def test_fine_tuning_keeps_characters_and_appends_new_ones(recognizer_run, recognizer):
    config = create_line_config(save_lines("lines", 30, "17ж"), steps=0)
    config["model"] = {"weights": str(recognizer_run)}
    model = nntrain.load(nntrain.fit(config))
    assert model.classes == (*recognizer.classes, "ж")
    [prediction] = model.predict([np.asarray(render_text("2071"))])
    assert prediction.label == "2071"


def test_resumed_run_has_identical_weights():
    config = create_line_config(save_lines("lines", 30), steps=15)
    reference_run = nntrain.fit(config)
    with pytest.raises(nntrain.Interrupted):
        nntrain.fit(config, output="resumed", watcher=StoppingWatcher(stop_step=7))
    nntrain.fit(config, output="resumed", resume=True)
    np.testing.assert_array_equal(load_weights("resumed"), load_weights(reference_run.folder))


def test_rejects_network_that_is_not_fully_convolutional():
    config = create_line_config(save_lines("lines", 20))
    config["model"] = {"layers": [{"dense": 8}]}
    with pytest.raises(InputError, match=r"model\.layers.*(along a line|image)"):
        nntrain.fit(config)
