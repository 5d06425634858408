import numpy as np

from nntrain.tasks.recognition.codec import Codec
from nntrain.tasks.recognition.decoding import PatternConstraint, decode_beam_search


def test_beam_search_returns_most_probable_match():
    log_probabilities = np.log([[0.1, 0.6, 0.3], [0.9, 0.05, 0.05], [0.1, 0.2, 0.7]])
    codec = Codec(("a", "b"), right_to_left=False)
    unconstrained = decode_beam_search(log_probabilities, constraint=None)
    assert codec.decode(unconstrained[0]) == "ab"
    constrained = decode_beam_search(log_probabilities, PatternConstraint("b.", codec))
    assert codec.decode(constrained[0]) == "bb"
