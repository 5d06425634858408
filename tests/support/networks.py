"""Networks built from config entries, and random architectures."""

from nntrain.nn.layer import Layer
from nntrain.nn.network import LayerShapeError, Network

ACTIVATION_NAMES = ["relu", "elu", "sigmoid", "tanh"]


def create_network(entries, shape):
    """Return the network for the entries of `model.layers` and a sample shape."""
    return Network([Layer.parse(entry) for entry in entries], shape)


def create_random_conv(rng):
    """Return the config entry of a convolution with a random kernel, stride and padding."""
    # The large filter counts make Winograd convolution cheaper than direct convolution.
    filter_count = int(rng.choice([1, 3, 8, 24, 40]))
    options = {"filters": filter_count, "kernel": _sample_size(rng, 1, 7)}
    if rng.random() < 0.3:
        return {"conv": {**options, "padding": "same"}}
    stride = _sample_size(rng, 1, 3) if rng.random() < 0.4 else 1
    return {"conv": {**options, "stride": stride, "padding": _sample_size(rng, 0, 3)}}


def create_random_pool(rng):
    """Return the config entry of a random max, average or adaptive pooling layer."""
    if rng.random() < 0.15:
        return {"adaptive_pool": rng.integers(1, 6, 2).tolist()}
    options = int(rng.choice([1, 2, 2, 3]))
    if rng.random() < 0.5:
        size = rng.integers(1, 5, 2)
        options = {"size": size.tolist(), "padding": rng.integers(size // 2 + 1).tolist()}
        if rng.random() < 0.6:
            options["stride"] = rng.integers(1, 4, 2).tolist()
    name = str(rng.choice(["max_pool", "avg_pool"]))
    return {name: options}


def create_random_architecture(rng, dropout=True):
    """Return random entries for `model.layers`, and a sample shape that is valid for them."""
    while True:
        if rng.random() < 0.8:
            height, width = rng.integers(5, 22, 2).tolist()
            shape = (height, width, int(rng.choice([1, 3])))
            entries = _create_conv_blocks(rng, dropout)
        else:
            shape = (int(rng.integers(2, 30)),)
            entries = []
        entries += _create_dense_blocks(rng, dropout)
        try:
            create_network(entries, shape)
        except LayerShapeError:
            continue
        return entries, shape


def _sample_size(rng, min_size, max_size):
    """Return a `[height, width]` pair, or one integer that applies to both axes."""
    sizes = rng.integers(min_size, max_size + 1, 2).tolist()
    return sizes if rng.random() < 0.3 else sizes[0]


def _sample_optional_entry(rng, probability, entry):
    """Return `[entry]` with the given probability, otherwise an empty list."""
    return [entry] if rng.random() < probability else []


def _create_elementwise_layers(rng, dropout):
    """Return a random subset of batch norm, an activation and dropout, in that order."""
    dropout_probability = 0.2 if dropout else 0
    return [
        *_sample_optional_entry(rng, 0.3, "batch_norm"),
        *_sample_optional_entry(rng, 0.8, str(rng.choice(ACTIVATION_NAMES))),
        *_sample_optional_entry(rng, dropout_probability, {"dropout": 0.3}),
    ]


def _create_random_residual(rng, dropout):
    """Return a residual block with a projection shortcut, which contains an identity block."""
    filter_count = int(rng.choice([2, 24]))
    block_stride = int(rng.choice([1, 2]))

    def create_conv(kernel, stride):
        geometry = {"kernel": kernel, "stride": stride, "padding": kernel // 2}
        return {"conv": {"filters": filter_count, **geometry}}

    layers = [*_create_elementwise_layers(rng, dropout), create_conv(3, block_stride)]
    inner_layers = [
        *_create_elementwise_layers(rng, dropout),
        create_conv(3, stride=1),
        *_create_elementwise_layers(rng, dropout),
    ]
    shortcut = [create_conv(1, block_stride), *_create_elementwise_layers(rng, dropout)]
    return {"residual": {"layers": [*layers, {"residual": inner_layers}], "shortcut": shortcut}}


def _create_conv_blocks(rng, dropout):
    entries = []
    for _ in range(rng.integers(0, 4)):
        block = _create_elementwise_layers(rng, dropout)
        block += _sample_optional_entry(rng, 0.6, create_random_pool(rng))
        block += _sample_optional_entry(rng, 0.15, _create_random_residual(rng, dropout))
        entries += _sample_optional_entry(rng, 0.9, create_random_conv(rng))
        # A third of the blocks are reversed, to cover layer orders such as pooling first.
        direction = rng.choice([1, 1, -1])
        entries += block[::direction]
    return entries


def _create_dense_blocks(rng, dropout):
    entries = []
    for _ in range(rng.integers(0, 3)):
        dense = {"dense": int(rng.integers(2, 20))}
        entries += [dense, *_create_elementwise_layers(rng, dropout)]
        residual = {"residual": [dense, *_create_elementwise_layers(rng, dropout)]}
        entries += _sample_optional_entry(rng, 0.15, residual)
    entries.append({"dense": int(rng.integers(2, 8))})
    return entries + _sample_optional_entry(rng, 0.2, "l2_normalize")
