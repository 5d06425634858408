"""Right-to-left texts."""

import nntrain
from nntrain.tasks.recognition.codec import Codec, compute_right_to_left_order
from tests.support.printed_lines import create_line_config, save_lines


def test_encodes_in_visual_order_and_decodes_to_logical_order():
    text = "שלום 120 עולם"
    codec = Codec(tuple(sorted(set(text))), right_to_left=True)
    assert codec.to_visual_text(codec.encode(text)) == "םלוע 120 םולש"
    assert codec.decode(codec.encode(text)) == text
    assert compute_right_to_left_order("אב") == [1, 0]


def test_fit_detects_right_to_left_script():
    run = nntrain.fit(create_line_config(save_lines("lines", 20, "אבג")))
    assert nntrain.load(run).head.right_to_left
