"""The default loss, network and hyperparameters of a verification model."""

import math
from collections.abc import Mapping
from typing import Any

from nntrain.config.resolver import TaskDefaults, resolve_augmentation
from nntrain.config.schema import Config, EmbeddingSection, PartialSection
from nntrain.data.augmentation import Augmentation
from nntrain.data.datasets import Dataset
from nntrain.data.pair_samplers import BatchPairs
from nntrain.nn.layers.conv import create_padded_conv_entry
from nntrain.nn.losses.cosface import CosFaceLoss
from nntrain.nn.losses.embedding import ContrastiveLoss, TripletLoss
from nntrain.nn.losses.loss import Loss
from nntrain.preprocessing.preprocessor import ImagePreprocessor, Preprocessor
from nntrain.tasks import shared_defaults

# A photo or a signature whose shorter side has this many pixels is treated as a biometric image,
# such as a face, rather than as a character.
MIN_BIOMETRIC_SIDE = 48
# The default area of such a photo.
PHOTO_PIXELS = 80 * 64

# From this many training classes, the model is expected to be used on new classes.
MIN_OPEN_SET_CLASSES = 12
# Pretrained features let CosFace work with fewer classes.
MIN_PRETRAINED_COSFACE_CLASSES = 4
# A class center cannot be learned from fewer samples, in the median class.
MIN_COSFACE_CLASS_SIZE = 3
# Forgeries lie too close to their writers' samples for the default margin.
FORGERY_COSFACE_OPTIONS = {"margin": 0.05, "scale": 30, "forgeries": 4}

EMBEDDING_SIZE = 64
# A smaller batch contains too few pairs.
MIN_PAIR_LOSS_BATCH_SIZE = 64

BIOMETRIC_BATCH_SIZE = 32
BIOMETRIC_WEIGHT_DECAY = 0.05
MIN_BIOMETRIC_STEPS = 100
FACE_AUGMENTATION = {
    "rotate": 10,
    "scale": 0.22,
    "shear": 0.08,
    "shift": 0.07,
    "brightness": 0.2,
    "lighting": 0.2,
    "flip": True,
}
SIGNATURE_AUGMENTATION = {"rotate": 8, "scale": 0.12, "shear": 0.15, "shift": 0.06, "elastic": 0.01}
# The step count is a factor times the square root of the sample count. A pretrained backbone has
# less to learn, though more for pen strokes than for faces, and faces need a lower learning rate.
UNTRAINED_STEP_FACTOR = 40
PRETRAINED_SIGNATURE_STEP_FACTOR = 22
PRETRAINED_FACE_STEP_FACTOR = 15
LEARNING_RATE = 3e-3
PRETRAINED_FACE_LEARNING_RATE = 1e-3
# The values of `train.average`.
SIGNATURE_AVERAGING_FRACTION = 0.3
FACE_AVERAGING_FRACTION = 0.1


def suggest_backbone(preprocessor: Preprocessor) -> dict[str, Any] | None:
    """Return the `model.backbone` entry for biometric images, or None for other data."""
    if not _is_biometric(preprocessor) or preprocessor.shape[2] not in (1, 3):
        return None
    # The later stages encode ImageNet's object categories, and transfer poorly to identities.
    entry: dict[str, Any] = {"name": "resnet18", "stages": 2}
    if preprocessor.content == "signature":
        entry["frozen"] = 1
    return entry


def uses_cosface(config: Config, preprocessor: Preprocessor, train_dataset: Dataset) -> bool:
    """Return whether the loss is CosFace, by the user's choice or by default."""
    if isinstance(config.loss, Loss):
        return isinstance(config.loss, CosFaceLoss)
    options = _get_loss_options(config)
    if options.get("scale") or options.get("forgeries"):
        return True
    if options.get("eps") or (config.pairs and not config.pair_file):
        return False
    class_sizes = sorted(train_dataset.count_classes().values())
    min_classes = MIN_PRETRAINED_COSFACE_CLASSES if config.model.backbone else MIN_OPEN_SET_CLASSES
    return (
        _is_biometric(preprocessor)
        and len(class_sizes) >= min_classes
        and class_sizes[len(class_sizes) // 2] >= MIN_COSFACE_CLASS_SIZE
    )


def choose_defaults(
    config: Config, preprocessor: Preprocessor, train_dataset: Dataset
) -> TaskDefaults:
    """Choose the defaults for biometric images, or else for characters and tabular data."""
    is_cosface = uses_cosface(config, preprocessor, train_dataset)
    is_open_set = len(train_dataset.count_classes()) >= MIN_OPEN_SET_CLASSES
    if is_cosface:
        forgery_options = FORGERY_COSFACE_OPTIONS if train_dataset.is_forgery.any() else {}
        loss = {"name": CosFaceLoss.name, **forgery_options}
    else:
        loss = {"name": _choose_pair_loss(config, is_open_set=is_open_set)}
    pairs = None if is_cosface else BatchPairs()
    if config.model.backbone or (is_cosface and _is_biometric(preprocessor)):
        return _choose_biometric_defaults(config, preprocessor, len(train_dataset), loss, pairs)

    if is_open_set and isinstance(preprocessor, ImagePreprocessor):
        # Dense layers would overfit the training classes. The last ReLU is dropped as well.
        layers = shared_defaults.choose_conv_layers(preprocessor.shape)[:-1]
    else:
        layers = [*shared_defaults.choose_layers(preprocessor.shape), {"dense": EMBEDDING_SIZE}]
    epoch_size = train_dataset.epoch_size
    return TaskDefaults(
        layers=[*layers, "l2_normalize"],
        batch_size=max(MIN_PAIR_LOSS_BATCH_SIZE, shared_defaults.choose_batch_size(epoch_size)),
        steps=shared_defaults.choose_step_count(epoch_size, preprocessor),
        augment=shared_defaults.choose_augmentation(preprocessor),
        loss=loss,
        pairs=pairs,
    )


def create_biometric_layers() -> list[Any]:
    """Return the config entries of the convolutional network that stands in for a backbone."""
    activation = ["batch_norm", "relu"]
    return [
        *(create_padded_conv_entry(32, 5, 2), {"max_pool": 2}, *activation),
        *(create_padded_conv_entry(64), *activation),
        *(create_padded_conv_entry(64), {"max_pool": 2}, *activation),
        *(create_padded_conv_entry(128), *activation),
    ]


def _is_biometric(preprocessor: Preprocessor) -> bool:
    is_photo_or_signature = preprocessor.content in ("photo", "signature")
    return is_photo_or_signature and min(preprocessor.shape[:2]) >= MIN_BIOMETRIC_SIDE


def _get_loss_options(config: Config) -> Mapping[str, Any]:
    """Return the options of a `loss` section that has no name."""
    return config.loss.options if isinstance(config.loss, PartialSection) else {}


def _choose_pair_loss(config: Config, *, is_open_set: bool) -> str:
    """Triplets generalize better to new classes; contrastive loss clusters known ones better."""
    can_mine_triplets = config.pairs is None or isinstance(config.pairs, BatchPairs)
    if is_open_set and can_mine_triplets and not _get_loss_options(config).get("eps"):
        return TripletLoss.name
    return ContrastiveLoss.name


def _choose_biometric_defaults(
    config: Config,
    preprocessor: Preprocessor,
    sample_count: int,
    loss: Mapping[str, Any],
    pairs: BatchPairs | None,
) -> TaskDefaults:
    is_signature = preprocessor.content == "signature"
    is_pretrained = config.model.backbone is not None
    if is_signature:
        augmentation = Augmentation.model_validate(SIGNATURE_AUGMENTATION)
    elif preprocessor.content == "photo":
        augmentation = Augmentation.model_validate(FACE_AUGMENTATION)
    else:
        augmentation = shared_defaults.choose_augmentation(preprocessor)
    embedding = None
    if config.model.layers is None:
        # Adding the mirror image helps only if training made the network invariant to it.
        trains_with_flips = resolve_augmentation(config.augment, augmentation).flip
        embedding = EmbeddingSection(mirror=trains_with_flips, whiten=True)

    step_factor = UNTRAINED_STEP_FACTOR
    learning_rate = LEARNING_RATE
    if is_pretrained and is_signature:
        step_factor = PRETRAINED_SIGNATURE_STEP_FACTOR
    elif is_pretrained:
        step_factor = PRETRAINED_FACE_STEP_FACTOR
        learning_rate = PRETRAINED_FACE_LEARNING_RATE
    # Larger images get fewer steps, because each step costs more.
    weighted_sample_count = sample_count * PHOTO_PIXELS / math.prod(preprocessor.shape[:2])
    steps = int(round(step_factor * math.sqrt(weighted_sample_count), -1))

    feature_layers = [] if is_pretrained else create_biometric_layers()
    return TaskDefaults(
        layers=[*feature_layers, {"adaptive_pool": 2}, "batch_norm", "l2_normalize"],
        batch_size=BIOMETRIC_BATCH_SIZE,
        steps=max(MIN_BIOMETRIC_STEPS, steps),
        augment=augmentation,
        loss=loss,
        optimizer={"lr": learning_rate, "weight_decay": BIOMETRIC_WEIGHT_DECAY},
        pairs=pairs,
        embedding=embedding,
        average=SIGNATURE_AVERAGING_FRACTION if is_signature else FACE_AVERAGING_FRACTION,
    )
