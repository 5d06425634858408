from nntrain.preprocessing.photo import PhotoPreprocessor
from nntrain.tasks.shared_defaults import choose_batch_size, choose_step_count


def compute_default_epoch_count(sample_count):
    step_count = choose_step_count(sample_count, PhotoPreprocessor(shape=(28, 28, 1)))
    return step_count * choose_batch_size(sample_count) / sample_count


def test_default_epoch_count_decreases_with_dataset_size():
    assert compute_default_epoch_count(200) > 50
    assert 3 < compute_default_epoch_count(200_000) < 12
