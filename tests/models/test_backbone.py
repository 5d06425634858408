"""Pretrained ResNet backbones, compared with PyTorch."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import nntrain
from nntrain.config.backbone import BACKBONE_BLOCKS
from nntrain.models import backbone_download
from nntrain.nn.execution_plan import ExecutionPlan
from nntrain.preprocessing.normalization import IMAGENET_MEAN, IMAGENET_STD
from tests.support.configs import write_config
from tests.support.data import save_images

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")
nn = torch.nn


class BasicBlock(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        stride = out_channels // in_channels
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        projection = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 1, stride=2, bias=False),
            nn.BatchNorm2d(out_channels),
        )
        self.downsample = projection if stride > 1 else nn.Identity()

    def forward(self, x):
        hidden = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(hidden)) + self.downsample(x)).relu()


def create_torch_resnet(block_counts):
    """Create a ResNet with the structure and the tensor names of timm and torchvision."""
    resnet = nn.Sequential()
    resnet.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
    resnet.bn1 = nn.BatchNorm2d(64)
    resnet.act1 = nn.ReLU()
    resnet.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
    in_channels = 64
    for stage_index, block_count in enumerate(block_counts):
        out_channels = 64 * 2**stage_index
        stage = nn.Sequential()
        for _ in range(block_count):
            stage.append(BasicBlock(in_channels, out_channels))
            in_channels = out_channels
        resnet.add_module(f"layer{stage_index + 1}", stage)
    return resnet


def load_torch_resnet(path, block_counts):
    resnet = create_torch_resnet(block_counts)
    result = resnet.load_state_dict(safetensors_torch.load_file(path), strict=False)
    assert not result.missing_keys
    return resnet


def to_torch_input(images):
    return torch.tensor((images / 255 - IMAGENET_MEAN) / IMAGENET_STD).permute(0, 3, 1, 2).float()


@pytest.fixture
def backbone():
    """The `model.backbone` section for a small ResNet with random weights."""
    torch.manual_seed(0)
    state_dict = create_torch_resnet((1, 2)).state_dict()
    tensors = {name: tensor.numpy() for name, tensor in state_dict.items()}
    batch_norm_offset = np.random.default_rng(0).uniform(0, 0.3, 1).astype(np.float32)
    for name, tensor in tensors.items():
        if "bn" in name and not name.endswith("num_batches_tracked"):
            tensor += batch_norm_offset
    save_file(tensors, "small.safetensors")
    return {"name": "small.safetensors", "stages": 2}


def create_photos(sample_count=24, shape=(40, 36, 3)):
    """Return `(images, labels)` of three classes that differ in brightness."""
    labels = np.arange(sample_count) % 3
    noise = np.random.default_rng(0).integers(100, size=(sample_count, *shape))
    return (noise + 60 * labels[:, None, None, None]).astype(np.uint8), labels


def create_config(backbone, images, labels, task="siamese", steps=0, layers=None):
    return {
        "task": task,
        "data": {
            "train": (images, labels),
            "validation": 0,
            "test": 0,
            "content": "photo",
            "shape": list(images.shape[1:]),
            "scale": "imagenet",
        },
        "model": {"backbone": backbone, "layers": layers},
        "train": {"steps": steps, "batch_size": 6, "threads": 1},
    }


@pytest.mark.parametrize("name", BACKBONE_BLOCKS)
def test_published_weights_give_pytorch_outputs(name, real_data):
    real_data("att-faces")  # Where the real datasets are absent, the weights are not downloaded.
    images, labels = create_photos(6, (64, 48, 3))
    backbone = {"name": name, "frozen": True}
    config = create_config(backbone, images, labels, layers=[{"adaptive_pool": 2}])

    embeddings = nntrain.load(nntrain.fit(config)).embed(images)

    weights_path = backbone_download.fetch_backbone(name, print)
    features = load_torch_resnet(weights_path, BACKBONE_BLOCKS[name]).eval()(to_torch_input(images))
    expected = nn.functional.adaptive_avg_pool2d(features, 2).flatten(1).detach()
    np.testing.assert_allclose(embeddings, expected, atol=1e-4 * float(expected.max()))


def test_gradients_match_pytorch(backbone):
    images, labels = create_photos(6)
    model = nntrain.load(nntrain.fit(create_config(backbone, images, labels, layers=["relu"])))
    plan = ExecutionPlan(model.network, model.weights.astype(float), 6, training=True)
    model.preprocessor.normalize(images, plan.input)
    plan.forward()
    # The outputs serve as their own gradient, which is that of half their sum of squares.
    plan.backward()
    gradients = model.network.to_state_dict(plan.gradient)

    resnet = load_torch_resnet(backbone["name"], (1, 2)).double()
    loss = resnet(to_torch_input(images).double()).square().sum() / 2
    loss.backward()

    for path, torch_name in [
        ("backbone/0/weight", "conv1.weight"),
        ("backbone/6/shortcut/1/bias", "layer2.0.downsample.1.bias"),
        ("backbone/8/3/weight", "layer2.1.conv2.weight"),
    ]:
        expected = resnet.get_parameter(torch_name).grad.numpy()
        np.testing.assert_allclose(gradients[path], expected, atol=1e-5 * np.abs(expected).max())


def test_grayscale_input_is_equivalent_to_three_equal_channels(backbone):
    images, labels = create_photos(6, (128, 128, 1))
    config = create_config(backbone | {"stages": 1}, images, labels, layers=["relu"])
    model = nntrain.load(nntrain.fit(config))
    resnet = load_torch_resnet(backbone["name"], (1,)).eval()
    expected = resnet(to_torch_input(images)).detach().numpy()
    features = model.embed(images).reshape(expected.shape)
    interior = np.s_[..., 5:-5, 5:-5]  # Zero padding represents a slightly different gray level.
    np.testing.assert_allclose(features[interior], expected[interior], atol=1e-4)


@pytest.mark.parametrize(("frozen", "frozen_layer_count"), [(False, 0), (1, 6), (True, 10)])
def test_frozen_layers_are_unchanged_and_others_are_gradient_checked(
    backbone, frozen, frozen_layer_count
):
    def fit_classifier(steps):
        section = backbone | {"frozen": frozen}
        return nntrain.fit(create_config(section, *create_photos(), task="classify", steps=steps))

    def load_state_dict(run):
        model = nntrain.load(run)
        return model.network.to_state_dict(model.weights)

    initial_tensors = load_state_dict(fit_classifier(steps=0))
    run = fit_classifier(steps=2)
    trained_tensors = load_state_dict(run)

    changed_paths = [
        path
        for path, tensor in initial_tensors.items()
        if path.startswith("backbone") and (tensor != trained_tensors[path]).any()
    ]
    checked_layers = {
        tensor.name.partition(".")[0]
        for tensor in run.gradcheck.tensors
        if tensor.name.startswith("backbone")
    }
    assert {path.rpartition("/")[0] for path in changed_paths} == checked_layers
    changed_indices = [int(path.split("/")[1]) for path in changed_paths]
    assert min(changed_indices, default=10) == frozen_layer_count


def test_checkpoint_exports_resumes_and_fine_tunes_without_backbone_file(cli, backbone):
    pytest.importorskip("onnxruntime")
    config = create_config(backbone, *create_photos(), steps=3) | {"loss": "cosface"}
    config["data"]["scale"] = "local"
    cli.run_ok("fit", write_config(config), "--output", "run")
    Path(backbone["name"]).unlink()

    export_result = cli.run_json("export", "--checkpoint", "run", "--output", "model.onnx")
    assert export_result["difference"] < 1e-4
    cli.run_ok("fit", "config.yaml", "--output", "run", "--resume", "--set", "train.steps=4")

    fine_tuning_config = config | {"model": {"weights": "run"}}
    fine_tuning_run = nntrain.fit(fine_tuning_config, {"train.steps": 0})
    fine_tuned_model = nntrain.load(fine_tuning_run)
    assert (fine_tuned_model.weights == nntrain.load("run").weights).all()
    assert fine_tuned_model.head.whiten
    nntrain.fit(fine_tuning_config, {"train.steps": 1}, output=fine_tuning_run, resume=True)

    with pytest.raises(nntrain.InputError, match="has the backbone"):
        nntrain.fit(config | {"model": {"weights": "run", "backbone": "resnet34"}})


def test_backbone_is_downloaded_only_if_config_names_it(cli, monkeypatch):
    def raise_network_error(*_):
        raise OSError("no route to host")

    monkeypatch.setattr(backbone_download, "find_cached_backbone", lambda name: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_network_error)
    cli.run_ok("init", save_images("photos", *create_photos(60, (64, 64, 3))))
    config_text = Path("config.yaml").read_text()
    assert "backbone: {name: resnet" in config_text
    assert "augment" not in config_text, "the default augmentation depends on the backbone"

    message = cli.run_error("fit", "config.yaml")
    assert "could not be downloaded" in message
    assert "remove model.backbone" in message
    cli.run_ok("fit", "config.yaml", "--set", "model.backbone=null", "--set", "train.steps=1")

    cli.run_ok("init", "mnist-5k", "--output", "digits.yaml")
    assert "backbone" not in Path("digits.yaml").read_text()


def test_rejects_invalid_backbones(cli, backbone):
    Path("text.safetensors").write_text("no tensors")
    save_file({"layer1.0.conv1.weight": np.zeros(3, np.float32)}, "incomplete.safetensors")
    for section, expected_message in [
        ("resnet50", "unknown backbone 'resnet50'"),
        ("text.safetensors", "cannot be read as a safetensors file"),
        (backbone | {"stages": 3}, "is not a ResNet with 3 stages"),
        ({"name": "incomplete.safetensors", "stages": 1}, "has no finite tensor"),
    ]:
        config = create_config(section, *create_photos(), layers=[{"adaptive_pool": 2}])
        assert expected_message in cli.run_error("fit", write_config(config))
