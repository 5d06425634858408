"""Outputs, gradients and training steps compared with PyTorch."""

import h5py
import numpy as np
import pytest

import nntrain
from nntrain.nn import plan_builder
from nntrain.nn.inference import InferenceEngine
from nntrain.nn.initializers import create_initial_weights
from nntrain.nn.kernels import conv_direct
from nntrain.nn.width_tiling import compute_receptive_field, count_tiles
from nntrain.parallel.pool import WorkerPool
from tests.nn.torch_reference import assert_matches_torch, create_torch_model, to_channels_first
from tests.support.networks import create_network, create_random_architecture, create_random_pool

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

OPTIMIZER_CASES = [
    ({"name": "sgd", "lr": 0.05}, torch.optim.SGD),
    ({"name": "sgd", "lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}, torch.optim.SGD),
    ({"name": "sgd", "lr": 0.05, "momentum": 0.9, "nesterov": True}, torch.optim.SGD),
    ({"name": "adam", "lr": 0.01, "eps": 1e-6}, torch.optim.Adam),
    ({"name": "adam", "lr": 0.01, "eps": 1e-6, "weight_decay": 0.1}, torch.optim.AdamW),
]
SAMPLE_COUNT = 24
STEP_COUNT = 4
LABEL_SMOOTHING = 0.1
L2_COEFFICIENT = 0.5


def create_conv_entry(filters, kernel, **options):
    return {"conv": {"filters": filters, "kernel": kernel, "padding": "same", **options}}


def read_state_dict(checkpoint_path):
    """Read a checkpoint's parameters with h5py, independently of nntrain's loader."""
    state_dict = {}

    def read_item(path, item):
        if isinstance(item, h5py.Dataset):
            state_dict[path] = item[...]

    with h5py.File(checkpoint_path) as file:
        file["params"].visititems(read_item)
    return state_dict


def create_full_batch_config(entries, x, y, optimizer_entry):
    image_options = {"shape": x.shape[1:], "content": "photo"} if x.ndim == 4 else {}
    return {
        "task": "classify",
        "data": {"train": (x, y), "validation": 0, "test": 0, "scale": "none", **image_options},
        "augment": False,
        "model": {"layers": entries},
        "loss": {"name": "softmax", "label_smoothing": LABEL_SMOOTHING, "l2": L2_COEFFICIENT},
        "optimizer": optimizer_entry,
        "schedule": "constant",
        "train": {"batch_size": SAMPLE_COUNT, "dtype": "float64"},
    }


def train_torch_model(model, optimizer, samples, labels):
    weights = [parameter for parameter in model.parameters() if parameter.ndim > 1]
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        logits = model(samples)
        loss = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=LABEL_SMOOTHING)
        squared_norm = sum((weight**2).sum() for weight in weights)
        penalty = L2_COEFFICIENT / (2 * SAMPLE_COUNT) * squared_norm
        (loss + penalty).backward()
        optimizer.step()


@pytest.mark.parametrize("seed", range(80))
def test_random_architecture_matches_torch(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    if seed % 2:
        monkeypatch.setattr(plan_builder, "VALUES_PER_STRIP", 1)
        monkeypatch.setattr(conv_direct, "UNFOLDED_VALUES_PER_BLOCK", 1)
    network = create_network(*create_random_architecture(rng, dropout=False))
    assert_matches_torch(network, rng, batch_size=int(rng.choice([3, 5, 64])))


@pytest.mark.parametrize("seed", range(60))
def test_pooling_with_random_geometry_matches_torch(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(plan_builder, "VALUES_PER_STRIP", 1 if seed % 2 else 2**19)
    entries = [{"conv": {"filters": 3, "kernel": 2}}, "tanh", create_random_pool(rng)]
    height, width = rng.integers(5, 24, 2).tolist()
    assert_matches_torch(create_network(entries, (height, width, 2)), rng)


@pytest.mark.parametrize("batch_size", [1, 3])
def test_width_tiled_network_matches_torch(batch_size):
    entries = [
        create_conv_entry(24, 3),
        "relu",
        {"max_pool": 2},
        create_conv_entry(32, 3),
        "batch_norm",
        create_conv_entry(32, 3, stride=2, padding=1),
        {"residual": [create_conv_entry(32, [1, 5]), "batch_norm", "relu"]},
        create_conv_entry(4, [2, 4]),
    ]
    network = create_network(entries, (8, 240, 1))
    assert count_tiles(network) == 10
    receptive_field = compute_receptive_field(network.stack)
    assert receptive_field.stride == 4
    assert receptive_field.context == 1 + 2 + 2 + 8 + 8
    assert_matches_torch(network, np.random.default_rng(0), batch_size)


@pytest.mark.parametrize("seed", range(40))
def test_inference_with_fused_batch_norm_follows_weight_updates(seed):
    rng = np.random.default_rng(seed)
    entries, shape = create_random_architecture(rng, dropout=False)
    stem = []
    if len(shape) == 3:
        stem = [{"conv": {"filters": shape[2], "kernel": 1}}, {"max_pool": 1}]
    network = create_network([*stem, "batch_norm", *entries], shape)
    weights = create_initial_weights(network, "auto", 0, np.float64)
    samples = rng.normal(size=(7, *shape))
    gain = next(
        parameter for parameter in network.parameters if parameter.node.layer.name == "batch_norm"
    )

    with WorkerPool(1) as pool:
        engine = InferenceEngine(network, weights, pool)
        # A negative gain does not commute with max pooling, so it prevents the fusion.
        for gain_sign in (1, 1, -1):
            weights += rng.uniform(0, 0.1, weights.size)
            gain.get_view(weights)[0] *= gain_sign
            torch_model = create_torch_model(network.layers, shape, network.to_state_dict(weights))
            expected = torch_model.eval()(to_channels_first(samples)).detach()
            actual = engine.run(len(samples), lambda rows, out: np.copyto(out, samples[rows]))
            np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_fit_matches_torch_weights_and_probabilities(seed):
    rng = np.random.default_rng(seed)
    entries, shape = create_random_architecture(rng, dropout=False)
    x = rng.normal(size=(SAMPLE_COUNT, *shape)).astype(np.float32)
    y = np.arange(SAMPLE_COUNT) % 3
    optimizer_entry, optimizer_class = OPTIMIZER_CASES[seed % len(OPTIMIZER_CASES)]
    config = create_full_batch_config(entries, x, y, optimizer_entry)
    initial_run = nntrain.fit(config, {"train.steps": 0})
    trained_run = nntrain.fit(config, {"train.steps": STEP_COUNT})
    model = nntrain.load(trained_run)

    initial_state_dict = read_state_dict(initial_run.checkpoint)
    torch_model = create_torch_model(model.network.layers, shape, initial_state_dict)
    optimizer_options = {key: value for key, value in optimizer_entry.items() if key != "name"}
    optimizer = optimizer_class(torch_model.parameters(), **optimizer_options)
    samples = to_channels_first(x).double()
    train_torch_model(torch_model, optimizer, samples, torch.tensor(y))

    for path, actual in read_state_dict(trained_run.checkpoint).items():
        expected = torch_model.state_dict()[path.replace("/", ".")]
        np.testing.assert_allclose(actual, expected, atol=1e-8, err_msg=path)
    expected_probabilities = torch_model.eval()(samples).softmax(1).detach()
    np.testing.assert_allclose(model.probabilities(x), expected_probabilities, atol=1e-8)
